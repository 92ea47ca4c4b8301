"""VictoriaMetrics itself, and stand-ins for Thanos and Mimir that follow their documented responses."""

import time
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest

from stream.connectors.retry import TransientError
from stream.core.errors import UsageError
from tests.connectors.harness import find_free_port, open_reader, wait_until
from tests.connectors.servers import JsonHandler, ServerProcess, run_tcp_server

START = (int(time.time()) // 3600 - 2) * 3600
BACKFILL = {"query": "sum(requests)", "step": "10s", "since": START, "until": START + 990}
ALL_VALUES = list(range(100))
STORE_FAILURE = "receive series from Addr: store:10901: rpc error: code = Unavailable"


def test_prometheus_source_reads_victoria_metrics(tmp_path):
    port = find_free_port()
    url, flags = (
        f"http://127.0.0.1:{port}",
        [f"-httpListenAddr=127.0.0.1:{port}", f"-storageDataPath={tmp_path}"],
    )
    with ServerProcess("victoria-metrics", port, *flags, "-search.maxPointsPerTimeseries=400"):
        lines = "".join(f"requests {value} {(START + 10 * value) * 1000}\n" for value in range(90))
        httpx.post(f"{url}/api/v1/import/prometheus", content=lines).raise_for_status()

        def is_searchable():
            httpx.get(f"{url}/internal/force_flush")
            return httpx.get(f"{url}/api/v1/export?match[]=requests").text

        wait_until(is_searchable)
        with open_reader(url, **BACKFILL | {"query": "requests", "since": START - 20_000}) as reader:
            assert (reader.read_values(), reader.bad_rows) == (list(range(90)), [])
        with open_reader(url, query="vector(7)", step="1s") as reader:
            assert reader.read_values(1)[0] == 7
        with pytest.raises(UsageError, match="rejected the query"), open_reader(url, query="sum(") as reader:
            reader.read_events(1)


class QueryHandler(JsonHandler):
    """Serves one series that counts steps from START. The server's `modify(request, times, body)` adds faults."""

    def do_GET(self):
        parameters = dict(parse_qsl(urlsplit(self.path).query))
        times, data = [], {"resultType": "scalar", "result": [time.time(), str(time.time())]}
        if "start" in parameters:
            times = range(int(float(parameters["start"])), int(float(parameters["end"])) + 1, 10)
            values = [[seconds, str((seconds - START) // 10)] for seconds in times]
            data = {"resultType": "matrix", "result": [{"metric": {}, "values": values}]}
        body = {"status": "success", "data": data}
        self.send_json(*self.server.modify(self, times, body) or (200, body))


@contextmanager
def open_stand_in(modify, options=None):
    with (
        run_tcp_server(QueryHandler, modify=modify) as server,
        open_reader(f"http://127.0.0.1:{server.port}", options=options, **BACKFILL) as reader,
    ):
        yield reader


def make_partial(body, marker):
    for sample in body["data"]["result"][0]["values"]:
        sample[1] = "-1"
    return 200, body | marker


@pytest.mark.parametrize("marker", [{"warnings": [STORE_FAILURE]}, {"isPartial": True}])
def test_prometheus_source_retries_partial_responses_until_outage_ends(marker):
    is_down = True
    with open_stand_in(lambda _, times, body: times and is_down and make_partial(body, marker)) as reader:
        for _ in range(20):
            with pytest.raises(TransientError, match="partial response"):
                reader.poll()
        is_down = False
        assert (reader.read_values(), reader.bad_rows) == (ALL_VALUES, [])


@pytest.mark.parametrize("strategy", ["warn", "abort"])
def test_prometheus_source_skips_steps_that_stay_partial(strategy):
    def modify(request, times, body):
        if START + 500 in times and strategy == "warn":
            return make_partial(body, {"warnings": [STORE_FAILURE]})
        if START + 500 in times:
            return 422, {
                "status": "error",
                "errorType": "execution",
                "error": f"expanding series: {STORE_FAILURE}",
            }
        return None

    with open_stand_in(modify) as reader:
        assert reader.read_values() == [value for value in ALL_VALUES if value != 50]
    assert [STORE_FAILURE in reason for reason, _ in reader.bad_rows] == [True]


def test_prometheus_source_logs_promql_warning_and_uses_result(caplog):
    warning = "PromQL warning: quantile value should be between 0 and 1, got 2"
    with open_stand_in(lambda _, times, body: (200, body | {"warnings": [warning]})) as reader:
        assert reader.read_values() == ALL_VALUES
    assert caplog.text.count(warning) == 1


@pytest.mark.parametrize(
    ("status", "error_type", "error"),
    [
        (400, "bad_data", "the total query time range exceeds the limit (err-mimir-max-total-query-length)"),
        (422, "execution", "expanding series: the query exceeded a limit (err-mimir-max-chunks-per-query)"),
        (422, None, "the query exceeded a limit (err-mimir-max-series-per-query)"),
    ],
)
def test_prometheus_source_sends_tenant_and_stays_within_mimir_limits(status, error_type, error):
    def modify(request, times, body):
        if request.headers["X-Scope-OrgID"] != "team-a":
            return 401, "no org id"
        if len(times) > 12:
            return status, {
                "status": "error",
                "errorType": error_type,
                "error": error,
            } if error_type else error
        return None

    with pytest.raises(UsageError, match=r"`tenant` option .*no org id"), open_stand_in(modify) as reader:
        reader.poll()
    with open_stand_in(modify, {"tenant": "team-a"}) as reader:
        assert (reader.read_values(), reader.bad_rows) == (ALL_VALUES, [])
