"""Grouping alerts by their overlap in event time. It reads no clock and does no I/O."""

from collections.abc import Callable, Collection, Iterable
from math import inf

import msgspec
lazy from scipy.special import pdtrc

from stream.connectors.episodes import Resolution
from stream.core.event import Key
from stream.engine.alerts.reasons import CRITICAL, WARNING
from stream.service.incidents.attribution import Attribution

type AlertId = tuple[str, Key, str]
"""The stream, the key and the reason."""

MAX_LEAD_SECONDS = 300.0
"""An alert may start this long before an incident and still join it, since streams arrive out of step."""

MAX_JOIN_DELAY_SECONDS = 3600.0
"""After this, an incident takes no further keys. Otherwise one rule that stays firing would hide every outage."""

NEGLIGIBLE_FALSE_ALERT_RATE = 0.005
"""With at most this many false alerts in each round of events, a single warning is an incident."""

FALSE_EPISODE_EVENT_COUNT = 20.0
"""An allowance for how long a false warning fires. One for a small shift takes many events to resolve."""

FALSE_INCIDENT_PROBABILITY = 1e-4


class GroupedAlert(msgspec.Struct, array_like=True):
    """One reason for which one key has alerted.

    Attributes:
        is_anomaly: False for a rule or a silence, which do not occur by chance.
        text: The description in its latest notification.
        webhooks: The webhooks that hear of it through its incident.
        notified_webhooks: Those that were notified of it on its own, and so need its own resolution.
        is_clustered: Whether it shares a label with more firing alerts than chance explains.
    """

    stream: str
    key: Key
    reason: str
    severity: str | None
    is_anomaly: bool
    started_at: float
    text: str = ""
    webhooks: list[str] = []
    notified_webhooks: list[str] = []
    is_firing: bool = True
    is_grouped: bool = False
    has_common_labels: bool = False
    is_clustered: bool = False

    @property
    def id(self) -> AlertId:
        return self.stream, self.key, self.reason

    @property
    def is_conclusive(self) -> bool:
        return self.severity == CRITICAL or not self.is_anomaly or self.is_clustered


class Announcement(msgspec.Struct, frozen=True):
    """What the latest notification of an incident said, and when it was queued."""

    count: int = 0
    is_firing: bool = False
    alert_count: int = 0
    severity: str = WARNING
    labels: dict[str, str] = {}
    webhooks: list[str] = []
    time: float = 0.0


class Incident(msgspec.Struct, eq=False):
    """Alerts that overlap in time. Times are in Unix seconds.

    Attributes:
        alerts: In the order in which they joined.
        accepts_until: The time from which its firing alerts were no more than chance explains.
        resolution: Why the alert that ended last did so.
        lead_record: The record of `lead_alert`, as JSON.
    """

    id: int
    started_at: float
    alerts: list[GroupedAlert] = []
    ended_at: float | None = None
    accepts_until: float = inf
    severity: str = WARNING
    attribution: Attribution = Attribution()
    announcement: Announcement = Announcement()
    lead_record: bytes = b"null"
    resolution: Resolution = "recovered"

    @property
    def lead_alert(self) -> GroupedAlert:
        return next((alert for alert in self.alerts if alert.is_conclusive), self.alerts[0])

    @property
    def keys(self) -> list[tuple[str, Key]]:
        return list(dict.fromkeys((alert.stream, alert.key) for alert in self.alerts))


class _FiringSet:
    """The firing alerts of one incident, or those that are in none."""

    def __init__(self) -> None:
        self.alerts: dict[AlertId, GroupedAlert] = {}
        self.conclusive_ids: set[AlertId] = set()

    def add(self, alert: GroupedAlert) -> None:
        self.alerts[alert.id] = alert
        if alert.is_conclusive:
            self.conclusive_ids.add(alert.id)

    def remove(self, alert_id: AlertId) -> GroupedAlert:
        self.conclusive_ids.discard(alert_id)
        return self.alerts.pop(alert_id)

    def is_significant(self, min_alert_count: int) -> bool:
        return bool(self.conclusive_ids) or len(self.alerts) >= min_alert_count


class IncidentGrouper:
    """Assigns alerts to incidents.

    A large fleet always has a few false warnings. So alerts become an incident only once one is critical, a rule or a
    silence, once `min_alert_count` of them are firing together, or once fewer form a cluster.

    Args:
        incidents: Those to continue from, oldest first.
        ungrouped: The firing alerts that are in no incident.
        find_cluster: Given a new alert and those that fire with it, returns the ones that are clustered with it.
    """

    def __init__(
        self,
        incidents: Iterable[Incident] = (),
        ungrouped: Iterable[GroupedAlert] = (),
        find_cluster: Callable[[GroupedAlert, Collection[GroupedAlert]], list[GroupedAlert]] = lambda *_: [],
    ) -> None:
        self._find_cluster = find_cluster
        self.incidents = {incident.id: incident for incident in incidents}
        self.min_alert_count = 1
        self.changed_ids: set[int] = set()
        self.grown_ids: set[int] = set()
        """The incidents that have changed, and those that have gained an alert, since the caller cleared these."""

        self._owners: dict[AlertId, Incident | None] = {}
        self._firing: dict[Incident | None, _FiringSet] = {None: _FiringSet()}
        self._resolved: dict[tuple[int, AlertId], GroupedAlert] = {}
        """Lets an alert that flaps reuse its entry in the incident."""

        for alert in ungrouped:
            self._register(alert, None)
        for incident in self.incidents.values():
            for alert in incident.alerts:
                if alert.is_firing:
                    self._register(alert, incident)

    @property
    def firing_ids(self) -> list[AlertId]:
        return list(self._owners)

    @property
    def ungrouped_alerts(self) -> dict[AlertId, GroupedAlert]:
        return self._firing[None].alerts

    def open_alert(self, alert: GroupedAlert) -> GroupedAlert:
        """Add an alert that has opened or escalated. Returns the object that tracks it."""
        if alert.id in self._owners:
            incident = self._owners[alert.id]
            tracked = self._firing[incident].alerts[alert.id]
            tracked.severity, tracked.text = alert.severity, alert.text
            self._register(tracked, incident)
        else:
            incident = self._find_incident(alert.started_at)
            tracked = self._join(alert, incident)
            if len(firing := self._firing[incident].alerts) < self.min_alert_count:
                for member in self._find_cluster(tracked, firing.values()):
                    member.is_clustered = True
                    self._register(member, incident)
        if incident is None and self._firing[None].is_significant(self.min_alert_count):
            self._create_incident(alert.started_at)
        return tracked

    def resolve_alert(
        self, alert_id: AlertId, time: float, resolution: Resolution = "recovered"
    ) -> GroupedAlert | None:
        """End an alert and return it, or return None if it is not firing."""
        if alert_id not in self._owners:
            return None
        incident = self._owners.pop(alert_id)
        firing = self._firing[incident]
        alert = firing.remove(alert_id)
        alert.is_firing = False
        if incident is not None:
            self._resolved[incident.id, alert_id] = alert
            self.changed_ids.add(incident.id)
            if incident.accepts_until == inf and not firing.is_significant(self.min_alert_count):
                incident.accepts_until = time
            if not firing.alerts:
                incident.ended_at, incident.resolution = max(time, incident.started_at), resolution
                del self._firing[incident]
        return alert

    def remove_incidents(self, ids: set[int]) -> None:
        """Forget incidents that have ended."""
        self.incidents = {id: incident for id, incident in self.incidents.items() if id not in ids}
        self._resolved = {key: alert for key, alert in self._resolved.items() if key[0] not in ids}

    def _find_incident(self, time: float) -> Incident | None:
        for incident in reversed(self.incidents.values()):
            latest = min(incident.accepts_until, incident.started_at + MAX_JOIN_DELAY_SECONDS)
            if incident.started_at - MAX_LEAD_SECONDS <= time <= latest:
                return incident
        return None

    def _create_incident(self, time: float) -> None:
        """Start an incident with the ungrouped alerts that began within the join window of `time`."""
        alerts = [
            x for x in self.ungrouped_alerts.values() if abs(x.started_at - time) <= MAX_JOIN_DELAY_SECONDS
        ]
        candidates = _FiringSet()
        for alert in alerts:
            candidates.add(alert)
        if candidates.is_significant(self.min_alert_count):
            incident = Incident(max(self.incidents, default=0) + 1, time)
            self.incidents[incident.id] = incident
            for alert in alerts:
                self._join(self._firing[None].remove(alert.id), incident)

    def _join(self, alert: GroupedAlert, incident: Incident | None) -> GroupedAlert:
        if incident is not None:
            if previous := self._resolved.pop((incident.id, alert.id), None):
                previous.is_firing, previous.severity, previous.text = True, alert.severity, alert.text
                previous.notified_webhooks, previous.is_clustered = (
                    alert.notified_webhooks,
                    alert.is_clustered,
                )
                alert = previous
            else:
                alert.is_grouped = True
                incident.alerts.append(alert)
            incident.started_at, incident.ended_at = min(incident.started_at, alert.started_at), None
        self._register(alert, incident)
        return alert

    def _register(self, alert: GroupedAlert, incident: Incident | None) -> None:
        self._owners[alert.id] = incident
        firing = self._firing.get(incident) or self._firing.setdefault(incident, _FiringSet())
        firing.add(alert)
        if incident is not None:
            self.changed_ids.add(incident.id)
            self.grown_ids.add(incident.id)
            if alert.severity == CRITICAL:
                incident.severity = CRITICAL
            if alert.is_conclusive:
                incident.accepts_until = inf


def compute_min_alert_count(false_alert_rate: float) -> int:
    """Return how many warnings must fire together to be an incident.

    Args:
        false_alert_rate: The expected number of false alerts while every key sends one event.

    >>> [compute_min_alert_count(key_count * 1e-4) for key_count in (10, 210, 1000)]
    [1, 5, 10]
    """
    if false_alert_rate <= NEGLIGIBLE_FALSE_ALERT_RATE:
        return 1
    mean_firing_count = false_alert_rate * FALSE_EPISODE_EVENT_COUNT
    count = int(mean_firing_count) + 1
    while pdtrc(count - 1, mean_firing_count) > FALSE_INCIDENT_PROBABILITY:
        count += 1 + count // 100
    return count
