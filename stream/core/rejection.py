"""Typed reasons for rejecting an event. Code branches on `code` and `field`, never on `reason`."""

from enum import StrEnum, auto

from stream.core.frozen import Frozen


class RejectionCode(StrEnum):
    """The category of a rejection. The service sends and stores these strings."""

    MALFORMED = auto()
    """The event is not valid JSON, lacks a required field, or has an unknown one."""

    INVALID_VALUE = auto()
    """A field cannot be parsed, or is outside the model's support."""

    MISSING_TIME = auto()
    FUTURE_TIME = auto()
    TIME_OUTLIER = auto()
    """The event's time is implausibly far from those of the events around it."""

    BUCKET_GAP = auto()
    """The event's time would open too many empty buckets."""

    KEY_LIMIT = auto()
    SCHEMA_MISMATCH = auto()
    """A field's type or length differs from that of the stream's first event."""


class Rejection(Frozen):
    """An event that was not processed."""

    index: int
    """The event's position in its batch or request."""

    reason: str
    """A message for people."""

    code: RejectionCode = RejectionCode.INVALID_VALUE
    field: str = "value"
    """The event field that caused the rejection, or "" if no single field did."""
