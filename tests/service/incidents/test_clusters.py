import polars as pl
import pytest

import stream
from stream.core.labels import encode_labels, format_series_key
from stream.engine.engine import Engine
from stream.service.incidents.clusters import ClusterDetector
from stream.service.incidents.grouping import GroupedAlert, IncidentGrouper, compute_min_alert_count
from tests.service.incidents.fleet import make_labels

FLEET = make_labels(250)
KEYS = list(map(format_series_key, FLEET))
"""Each host has four consecutive keys, and every fifth host is in the same zone."""


@pytest.mark.parametrize(
    ("indices", "expected"),
    [
        ([0, 1], []),
        ([0, 555, 1, 2], [[0, 1, 2]]),
        ([0, 1, 2, 555, 3], [[0, 1, 2, 3]]),
        ([0, 21, 42, 63], []),
        ([0, 21, 42, 63, 80, 101], [[0, 21, 42, 63, 80, 101]]),
        ([0, 5, 10, 15, 16, 21, 26, 31, 32], []),
    ],
)
def test_warnings_that_share_a_rare_label_start_an_incident(indices, expected):
    engine, detector = Engine(stream.model("normal"), compile=False), ClusterDetector()
    engine.process_batch(pl.DataFrame({"key": KEYS, "labels": map(encode_labels, FLEET), "value": 1.0}))
    detector.engines = {"latency": engine}
    grouper = IncidentGrouper(find_cluster=detector.find_cluster)
    grouper.min_alert_count = compute_min_alert_count(detector.false_alert_rate)
    for index in indices:
        grouper.open_alert(GroupedAlert("latency", KEYS[index], "spike", "warning", True, 0.0))
    assert [
        [KEYS.index(alert.key) for alert in incident.alerts if alert.is_conclusive]
        for incident in grouper.incidents.values()
    ] == expected
