from stream.service.incidents.grouping import MAX_JOIN_DELAY_SECONDS, GroupedAlert, IncidentGrouper


def group_changes(*changes, min_alert_count=1):
    """Each change is (time, key, severity), with None for a resolution. Returns each incident's keys and times."""
    grouper = IncidentGrouper()
    grouper.min_alert_count = min_alert_count
    for time, key, severity in changes:
        if severity:
            grouper.open_alert(GroupedAlert("stream", key, "spike", severity, True, time))
        else:
            grouper.resolve_alert(("stream", key, "spike"), time)
    return [
        ("".join(alert.key for alert in incident.alerts), incident.started_at, incident.ended_at)
        for incident in grouper.incidents.values()
    ]


def test_grouper_chains_overlapping_alerts_and_separates_others():
    changes = [(0, "a", "warning"), (5, "b", "warning"), (6, "a", None), (8, "c", "warning"), (9, "b", None)]
    assert group_changes(*changes, (12, "c", None), (13, "a", "warning")) == [("abc", 0, 12), ("a", 13, None)]


def test_grouper_adds_late_alert_to_incident_of_its_time():
    changes = [
        (0, "a", "critical"),
        (10, "a", None),
        (900, "b", "critical"),
        (4, "c", "warning"),
        (11, "c", None),
    ]
    assert group_changes(*changes) == [("ac", 0, 11), ("b", 900, None)]


def test_grouper_ignores_chance_warnings_until_enough_fire_or_one_escalates():
    warnings = [(0, "a", "warning"), (1, "b", "warning")]
    assert group_changes(*warnings, (2, "a", None), (3, "c", "warning"), min_alert_count=3) == []
    assert group_changes(*warnings, (3, "c", "warning"), min_alert_count=3) == [("abc", 0, None)]
    assert group_changes(*warnings, (3, "b", "critical"), min_alert_count=3) == [("ab", 0, None)]


def test_grouper_does_not_bridge_incidents_through_chance_warning():
    changes = [(0, "a", "critical"), (5, "x", "warning"), (10, "a", None), (50, "b", "critical")]
    assert group_changes(*changes, min_alert_count=3) == [("ax", 0, None), ("b", 50, None)]


def test_grouper_starts_new_incident_beside_long_running_one():
    later = MAX_JOIN_DELAY_SECONDS + 1
    assert group_changes((0, "a", "critical"), (later, "b", "critical")) == [
        ("a", 0, None),
        ("b", later, None),
    ]


def test_grouper_lists_flapping_alert_once():
    flaps = [(time, "b", "warning" if time % 2 else None) for time in range(1, 50)]
    assert group_changes((0, "a", "critical"), *flaps) == [("ab", 0, None)]
