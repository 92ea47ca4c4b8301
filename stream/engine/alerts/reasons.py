"""The values of the record fields `reason`, `resolved` and `severity`."""

REASON_SEPARATOR = "; "

NEW_NORMAL_SUFFIX = " (new normal)"
"""In `resolved`, marks an anomaly that ended because its level was accepted as the new baseline."""

SILENT = "silent"
WARNING, CRITICAL = SEVERITIES = ("warning", "critical")

ANOMALY_REASONS = (
    "spike",
    "drop",
    "shift up",
    "shift down",
    "change of spread",
    "unusual value",
    "change of pattern",
    "frozen",
)
NO_REASON, SPIKE, DROP, SHIFT_UP, SHIFT_DOWN, SPREAD, UNUSUAL, PATTERN, FROZEN = range(
    len(ANOMALY_REASONS) + 1
)
"""In compiled code, a reason is 1 + its index in ANOMALY_REASONS."""


def get_direction(reason: int) -> float:
    """Return 1 for a rise, -1 for a fall, and 0 for a reason that has no direction."""
    if reason in (SPIKE, SHIFT_UP):
        return 1.0
    return -1.0 if reason in (DROP, SHIFT_DOWN) else 0.0


def join_reasons(*reasons: str | None) -> str | None:
    return REASON_SEPARATOR.join(filter(None, reasons)) or None


def split_reasons(text: str | None) -> list[str]:
    """Split a record's `reason` or `resolved` into the reasons, as they were spelt when they opened.

    >>> split_reasons("above 1%; spike (new normal)")
    ['above 1%', 'spike']
    """
    return [reason.removesuffix(NEW_NORMAL_SUFFIX) for reason in text.split(REASON_SEPARATOR)] if text else []
