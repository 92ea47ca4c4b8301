"""Remote write from Prometheus itself, and OTLP from the OpenTelemetry SDK's exporter."""

import gzip
import json
import math
import struct
import time
from datetime import datetime

import cramjam
import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.sdk.metrics import Counter, Histogram, MeterProvider
from opentelemetry.sdk.metrics.export import AggregationTemporality, PeriodicExportingMetricReader
from opentelemetry.sdk.metrics.view import (
    ExplicitBucketHistogramAggregation,
    ExponentialBucketHistogramAggregation,
)
from opentelemetry.sdk.resources import Resource
from prometheus_client import CollectorRegistry, Gauge, start_http_server
from prometheus_client import Histogram as ClassicHistogram

from stream.connectors.push.remote_write import MESSAGE_CLASSES
from stream.service.storage.options import StreamOptions
from tests.connectors.servers import ServerProcess
from tests.service.harness import ServiceProcess, find_free_port, wait_until

TOKEN = "secret"
CONFIG = "limits.body_bytes = 200_000"
PROTOBUF = "application/x-protobuf"
REMOTE_WRITE_HEADERS = {"content-type": PROTOBUF, "content-encoding": "snappy"}
STALE_NAN = struct.unpack(">d", bytes.fromhex("7ff0000000000002"))[0]
START_MS = (int(time.time()) // 60 - 30) * 60_000


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ServiceProcess(tmp_path_factory.mktemp("push"), config=CONFIG, token=TOKEN) as server:
        yield server


def encode_write_request(*series_list):
    """Each series is `(labels, [(seconds after START_MS, value), ...])`. A dict value is a native histogram."""
    request = MESSAGE_CLASSES["WriteRequest"]()
    for labels, samples in series_list:
        encoded = [MESSAGE_CLASSES["Label"](name=name, value=value) for name, value in sorted(labels.items())]
        series = request.timeseries.add(labels=[label.SerializeToString() for label in encoded])
        for seconds, value in samples:
            if isinstance(value, dict):
                series.histograms.add(timestamp=START_MS + 1000 * seconds, **value)
            else:
                series.samples.add(timestamp=START_MS + 1000 * seconds, value=value)
    return bytes(cramjam.snappy.compress_raw(request.SerializeToString()))


def post_write(server, body, **headers):
    return server.client.post("/api/v1/write", content=body, headers=REMOTE_WRITE_HEADERS | headers)


def get_values(server, name):
    """Return the values of the stream's records, by key."""
    values = {}
    for record in read_records(server, name):
        values.setdefault(record["key"], []).append(record["value"])
    return values


def read_records(server, name):
    count = server.get(name)["events"]
    with server.subscribe(name, last_id=0) as events:
        return [next(events)[2] for _ in range(count)]


def test_remote_write_from_prometheus_keeps_labels_and_reads_histograms(server, tmp_path):
    registry, port = CollectorRegistry(), find_free_port()
    Gauge("temperature", "", ["az"], registry=registry).labels("b").set(21.5)
    latency = ClassicHistogram("latency", "", buckets=(1, 2, 4), registry=registry)
    Gauge("scrape_hook", "", registry=registry).set_function(lambda: latency.observe(3) or 0)
    exporter, _ = start_http_server(0, "127.0.0.1", registry)
    target = f"127.0.0.1:{exporter.server_port}"
    remote = {"url": f"http://127.0.0.1:{server.port}/api/v1/write", "authorization": {"credentials": TOKEN}}
    config = {
        "scrape_configs": [
            {"job_name": "api", "scrape_interval": "200ms", "static_configs": [{"targets": [target]}]}
        ],
        "remote_write": [
            remote | {"queue_config": {"batch_send_deadline": "100ms", "max_samples_per_send": 3}}
        ],
    }
    (tmp_path / "config.yml").write_text(json.dumps(config))
    flags = [f"--config.file={tmp_path}/config.yml", f"--storage.tsdb.path={tmp_path}/data"]
    server.create_stream("temperature", model="normal", metric_name="temperature")
    server.create_stream("latency", model="normal", metric_name="latency", bucket="1s", aggregate="p50")
    with ServerProcess("prometheus", port, *flags, f"--web.listen-address=127.0.0.1:{port}"):
        wait_until(lambda: server.get("latency")["events"] >= 2, 90)
    exporter.shutdown()
    record = read_records(server, "temperature")[0]
    assert record["labels"] == {"__name__": "temperature", "az": "b", "instance": target, "job": "api"}
    assert (record["key"], record["value"]) == (f'temperature{{az="b",instance="{target}",job="api"}}', 21.5)
    ((key, medians),) = get_values(server, "latency").items()
    assert key == f'latency{{instance="{target}",job="api"}}' and 2 < medians[1] <= 4
    assert server.get_metric("bayes_stream_push_unmatched_series_total") > 0


def test_remote_write_differences_counters_and_skips_staleness_markers(server):
    server.create_stream("errors", model="poisson", metric_name="errors_total")
    samples = [(0, 10), (15, 12), (30, STALE_NAN), (45, 17)]
    assert (
        post_write(server, encode_write_request(({"__name__": "errors_total"}, samples))).status_code == 204
    )
    assert get_values(server, "errors") == {"errors_total": [2, 5]}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"metric_name": "latency_sum"}, True),
        ({"metric_name": "latency_bucket"}, True),
        ({"metric_name": "errors_total", "bucket": "1m", "aggregate": "max"}, True),
        ({"metric_name": "thread_count", "counter": False}, False),
        ({"metric_name": "errors_total", "bucket": "1m", "aggregate": "count"}, False),
        ({"metric_name": "latency_bucket", "bucket": "1m", "aggregate": "p99"}, False),
        ({"metric_name": "temperature"}, False),
    ],
)
def test_counter_defaults_from_metric_name(options, expected):
    assert StreamOptions.parse({"model": "normal"} | options).build_settings().counter is expected


def test_remote_write_retry_counts_once_across_kill(tmp_path):
    body = encode_write_request(({"__name__": "load", "host": "a"}, [(0, 1), (15, 2)]))
    with ServiceProcess(tmp_path) as server:
        server.create_stream("first", model="normal", metric_name="load")
        assert post_write(server, body).status_code == 204
        server.kill()
        server.start()
        server.create_stream("second", model="normal", metric_name="load")
        assert post_write(server, body).status_code == 204
        assert get_values(server, "first") == get_values(server, "second") == {'load{host="a"}': [1, 2]}


def test_remote_write_skips_repeated_samples_in_any_batch(tmp_path):
    def post_samples(*indices):
        series_list = [({"__name__": "load"}, [(15 * index, index % 3)]) for index in indices]
        assert post_write(server, encode_write_request(*series_list)).status_code == 204

    with ServiceProcess(tmp_path) as server:
        server.create_stream("load", model="poisson", metric_name="load")
        post_samples(0, 1, 3)
        post_samples(1, 2, 3, 3)
        assert server.get_metric('bayes_stream_duplicate_samples_total{stream="load"}') == 3
        for shut_down, index in ((server.stop, 4), (server.kill, 5)):
            shut_down()
            server.start()
            post_samples(*range(index + 1))
        records = read_records(server, "load")
    times = [datetime.fromisoformat(record["time"]).timestamp() - START_MS / 1000 for record in records]
    assert times == [0, 15, 45, 30, 60, 75]
    assert [record["value"] for record in records] == [0, 1, 0, 2, 1, 2]


def test_remote_write_stores_valid_samples_and_reports_others(server):
    server.create_stream("sizes", model="lognormal", metric_name="size")
    series_list = [
        ({"__name__": "size", "host": "a"}, [(0, 1), (15, -1), (10**13, 1), (30, 2)]),
        ({"__name__": "size", "host": "x" * 20_000}, [(0, 1)]),
    ]
    response = post_write(server, encode_write_request(*series_list))
    assert response.status_code == 400
    assert response.json()["detail"].startswith(
        "3 samples were rejected; stream 'sizes', key 'size{host=\"a\"}'"
    )
    assert get_values(server, "sizes") == {'size{host="a"}': [1, 2]}


def test_remote_write_reads_native_histograms(server):
    """With schema 0, index 3 is (4, 8] and index 7 is (64, 128]."""
    server.create_stream("native", model="normal", metric_name="native", bucket="1m", aggregate="p50")
    spans = [{"offset": 3, "length": 1}, {"offset": 3, "length": 1}]
    counts_by_time = {0: (1000, 1), 30: (1010, 2), 90: (1011, 12), 150: (1011, 12)}
    samples = [
        (seconds, {"positive_spans": spans, "positive_deltas": [low, high - low]})
        for seconds, (low, high) in counts_by_time.items()
    ]
    assert post_write(server, encode_write_request(({"__name__": "native"}, samples))).status_code == 204
    first, second = get_values(server, "native")["native"][:2]
    assert 4 < first <= 8 and 64 < second <= 128


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b"not snappy", {}, 400),
        (bytes(cramjam.snappy.compress_raw(b"\xff" * 9)), {}, 400),
        (bytes(cramjam.snappy.compress_raw(bytes(300_000))), {}, 413),
        (b"", {"content-type": f"{PROTOBUF};proto=io.prometheus.write.v2.Request"}, 415),
        (b"", {"content-encoding": "zstd"}, 415),
        (encode_write_request(), {"authorization": "Bearer wrong"}, 401),
        (encode_write_request(), {"origin": "http://other.invalid"}, 403),
        (encode_write_request(), {}, 204),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_remote_write_status_codes(server, body, headers, status):
    assert post_write(server, body, **headers).status_code == status


def test_classic_histogram_series_may_each_hold_several_scrapes(server):
    server.create_stream("batched", model="normal", metric_name="batched", bucket="1m", aggregate="p90")
    series_list = [
        ({"__name__": "batched_bucket", "le": bound}, [(15 * index, count * index) for index in range(13)])
        for bound, count in {"1": 50, "2": 80, "4": 100, "+Inf": 100}.items()
    ]
    assert post_write(server, encode_write_request(*series_list)).status_code == 204
    assert get_values(server, "batched") == {"batched": pytest.approx([3.0] * 3)}


def create_meter_provider(server, temporality, aggregation=None):
    exporter = OTLPMetricExporter(
        f"http://127.0.0.1:{server.port}/v1/metrics",
        headers={"authorization": f"Bearer {TOKEN}"},
        compression=Compression.Gzip,
        preferred_temporality=dict.fromkeys((Counter, Histogram), AggregationTemporality[temporality]),
        preferred_aggregation={Histogram: aggregation} if aggregation else None,
    )
    resource = Resource({"service.name": "api", "telemetry.sdk.language": "python"})
    return MeterProvider(
        [PeriodicExportingMetricReader(exporter, math.inf)], resource, shutdown_on_exit=False
    )


@pytest.mark.parametrize(
    ("temporality", "counter", "expected"),
    [
        ("CUMULATIVE", True, [3, 4]),
        ("CUMULATIVE", None, [3, 4]),
        ("DELTA", True, [2, 3, 4]),
        ("DELTA", False, [2, 3, 4]),
    ],
)
def test_otlp_sums_become_increases(server, temporality, counter, expected):
    name = f"requests.{temporality}.{counter}".lower()
    server.create_stream(name, model="poisson", metric_name=name, counter=counter)
    provider = create_meter_provider(server, temporality)
    instrument = provider.get_meter("test").create_counter(name)
    for amount in (2, 3, 4):
        instrument.add(amount, {"status": 500})
        provider.force_flush()
    assert get_values(server, name) == {f'{name}{{service.name="api",status="500"}}': expected}


@pytest.mark.parametrize("temporality", ["CUMULATIVE", "DELTA"])
@pytest.mark.parametrize(
    "aggregation",
    [ExplicitBucketHistogramAggregation(range(0, 2000, 50)), ExponentialBucketHistogramAggregation()],
    ids=["explicit", "exponential"],
)
def test_otlp_histograms_give_percentile_of_each_interval(server, temporality, aggregation):
    name = f"duration.{temporality}.{type(aggregation).__name__}".lower()
    server.create_stream(name, model="normal", metric_name=name, bucket="100ms", aggregate="p90")
    provider = create_meter_provider(server, temporality, aggregation)
    instrument = provider.get_meter("test").create_histogram(name)
    for values in ([5, 6], range(1, 1001), range(1001, 1501), [1]):
        for value in values:
            instrument.record(value)
        provider.force_flush()
        time.sleep(0.11)
    (percentiles,) = get_values(server, name).values()
    assert [value for value in percentiles if value > 100] == pytest.approx([900, 1450], rel=0.03)


def test_detected_counter_survives_a_restart_and_the_original_options(tmp_path):
    options = {"model": "poisson", "metric_name": "http.requests"}
    config = 'streams.requests = { model = "poisson", metric_name = "http.requests" }'
    with ServiceProcess(tmp_path, config=config) as server:
        for index, total in enumerate((100, 103, 107)):
            point = {"timeUnixNano": f"{START_MS + 15_000 * index}000000", "asInt": total}
            data = {"dataPoints": [point], "aggregationTemporality": 2, "isMonotonic": True}
            scope = {"metrics": [{"name": "http.requests", "sum": data}]}
            response = server.client.post(
                "/v1/metrics", json={"resourceMetrics": [{"scopeMetrics": [scope]}]}
            )
            assert response.json() == {}
            if index == 0:
                server.kill()
                server.start()
        assert server.client.get("/streams").json()["errors"] == {}
        assert server.client.put("/streams/requests", json=options).status_code == 200
        assert get_values(server, "requests") == {"http.requests": [3, 4]}


def test_otlp_json_reports_partial_success(server):
    server.create_stream("json-gauge", model="normal", metric_name="json.gauge")
    server.create_stream("json-sum", model="normal", metric_name="json.sum", counter=False)
    point = {"timeUnixNano": f"{START_MS}000000", "asInt": "7", "futureField": 1}
    metrics = [
        {"name": "json.gauge", "gauge": {"dataPoints": [point, point | {"flags": 1}]}},
        {
            "name": "json.sum",
            "sum": {"dataPoints": [point], "aggregationTemporality": 2, "isMonotonic": True},
        },
    ]
    response = server.client.post(
        "/v1/metrics", json={"resourceMetrics": [{"scopeMetrics": [{"metrics": metrics}]}]}
    )
    partial_success = response.raise_for_status().json()["partialSuccess"]
    assert (
        partial_success["rejectedDataPoints"] == "1" and "counter = true" in partial_success["errorMessage"]
    )
    assert (get_values(server, "json-gauge"), get_values(server, "json-sum")) == ({"json.gauge": [7]}, {})
    assert "WARNING a pushed sample was rejected: stream 'json-sum'" in server.log


@pytest.mark.parametrize(
    ("body", "headers", "status", "reason"),
    [
        (b"\xff" * 9, {}, 400, "not an OTLP metrics request"),
        (gzip.compress(b"")[:-3], {"content-encoding": "gzip"}, 400, "not valid gzip"),
        (gzip.compress(bytes(10**7), mtime=0), {"content-encoding": "gzip"}, 413, "200,000 bytes"),
        (b"", {"authorization": "Bearer wrong"}, 401, "token"),
        (b"", {"content-type": "text/plain"}, 415, "Content-Type"),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_otlp_errors_are_status_messages(server, body, headers, status, reason):
    response = server.client.post("/v1/metrics", content=body, headers={"content-type": PROTOBUF} | headers)
    assert (response.status_code, response.headers["content-type"]) == (status, PROTOBUF)
    assert reason in Status.FromString(response.content).message
