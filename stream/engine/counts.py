"""The totals that summaries and `Monitor.counts` report."""

from stream.core.frozen import Frozen


class EventCounts(Frozen):
    """Totals since the state was created."""

    events: int
    keys: int
    unscored: int
    """Events whose predictive was improper."""

    late: int
    alerts: int
    expired: int
    turned_away: int
    """Events rejected because their key would have exceeded `max_keys`."""

    discarded: int
    """Events that were accepted, and then undone because the next events showed their time to be wrong."""
