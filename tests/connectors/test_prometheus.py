import random
import shutil
import subprocess
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from stream.cli import main
from stream.connectors.retry import TransientError
from stream.core.errors import DataError, UsageError
from tests.connectors.harness import (
    FREQUENT_CHECKPOINTS,
    KILL_COUNT,
    WatchProcess,
    find_free_port,
    open_reader,
    read_json_lines,
    replay_records,
    wait_until,
)
from tests.connectors.servers import ServerProcess
from tests.support import require

START = (int(time.time()) // 7200 - 12) * 7200
LONG_SERIES_LENGTH = 12_000
SERIES = {
    'requests_total{host="a",dc="x"}': [(0, 100), (10, 110), (20, 130), (30, 4), (40, 9)],
    'requests_total{host="b",dc="x"}': [(0, 0), (10, 1), (20, 3)],
    'errors_total{host="b",dc="x"}': [(0, 0), (10, 1), (20, 1)],
    'left{job="a"}': [(t, t) for t in range(0, 101, 10)],
    'right{job="a",pod="old"}': [(t, 1) for t in range(0, 51, 10)],
    'right{job="a",pod="new"}': [(t, 1) for t in range(40, 101, 10)],
    "gappy": [(0, 1), (10, "NaN"), (17, 3), (60, "+Inf"), (70, 5)],
    'long{key="a"}': [(n, n % 97) for n in range(LONG_SERIES_LENGTH)],
    **{f'wide{{n="{n}"}}': [(t, t) for t in range(1000)] for n in range(30)},
}


class ExporterHandler(BaseHTTPRequestHandler):
    """Exposes its own scrape count while `is_exposed` is true."""

    is_exposed, scrape_count = True, 0

    def do_GET(self):
        ExporterHandler.scrape_count += 1
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write(
            f"scrapes {ExporterHandler.scrape_count}\n".encode() if ExporterHandler.is_exposed else b""
        )

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    directory, port = tmp_path_factory.mktemp("prometheus"), find_free_port()
    samples = [f"{name} {value} {START + t}\n" for name, points in SERIES.items() for t, value in points]
    (directory / "history").write_text("".join(samples) + "# EOF\n")
    promtool = require(shutil.which("promtool"), "Prometheus is not installed")
    open_backfill = [
        promtool,
        "tsdb",
        "create-blocks-from",
        "openmetrics",
        directory / "history",
        directory / "data",
    ]
    subprocess.run(open_backfill, check=True, capture_output=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), ExporterHandler) as exporter:
        threading.Thread(target=exporter.serve_forever, daemon=True).start()
        (directory / "config.yml").write_text(
            "scrape_configs: [{job_name: test, scrape_interval: 200ms, "
            f"static_configs: [{{targets: ['127.0.0.1:{exporter.server_port}']}}]}}]"
        )
        flags = [f"--config.file={directory}/config.yml", f"--storage.tsdb.path={directory}/data"]
        flags += [f"--web.listen-address=127.0.0.1:{port}", "--query.max-samples=20000"]
        with ServerProcess("prometheus", port, *flags):
            yield f"http://127.0.0.1:{port}"
        exporter.shutdown()


def open_backfill(url, query, seconds=100, step="10s", **options):
    return open_reader(url, query=query, step=step, since=START, until=START + seconds, **options)


def test_prometheus_source_builds_keys_from_labels(url):
    with open_backfill(url, "requests_total", 0) as reader:
        assert [event["key"] for event in reader.read_events()] == [
            'requests_total{dc="x",host="a"}',
            'requests_total{dc="x",host="b"}',
        ]
    with open_backfill(url, "requests_total", 0, key="dc,host") as reader:
        assert [event["key"] for event in reader.read_events()] == ["x/a", "x/b"]
    with open_backfill(url, "sum(requests_total)", 0) as reader:
        assert reader.read_events() == [
            {"labels": None, "key": None, "time": datetime.fromtimestamp(START, UTC), "value": 100}
        ]
    with (
        pytest.raises(UsageError, match="share a key"),
        open_backfill(url, "requests_total", key="dc", counter=True) as reader,
    ):
        reader.read_events()


def watch_records(url, tmp_path, *arguments, expected_status=0):
    output, range_arguments = tmp_path / "records.jsonl", ["--since", str(START), "--until", str(START + 100)]
    with open_backfill(url, "1", 0) as reader:
        reader.read_events()
    assert (
        main(["watch", url, *range_arguments, "--step", "10s", *map(str, arguments), "--output", str(output)])
        == expected_status
    )
    return read_json_lines(output)


def test_prometheus_source_handles_counter_reset(url, tmp_path):
    records = watch_records(
        url, tmp_path, "--query", 'requests_total{host="a"}', "--counter", "--model", "poisson"
    )
    assert [record["value"] for record in records] == [10, 20, 4, 5]


def test_prometheus_source_joins_trials_query(url, tmp_path):
    arguments = ["--query", "errors_total", "--trials", "requests_total", "--counter", "--model", "binomial"]
    assert watch_records(url, tmp_path, *arguments)[-1]["posterior"]["params"] == {"alpha": 1.5, "beta": 2.5}


def test_prometheus_source_skips_nan_rejects_infinity_and_repeats_no_sample(url, tmp_path, capsys):
    records = watch_records(url, tmp_path, "--query", "gappy", "--model", "normal")
    assert [(datetime.fromisoformat(r["time"]).timestamp() - START, r["value"]) for r in records] == [
        (0, 1),
        (20, 3),
        (70, 5),
    ]
    stderr = capsys.readouterr().err
    assert "skipped 'gappy' at" in stderr
    assert "1 missing (skipped), 1 bad" in stderr


def test_prometheus_source_logs_empty_result_and_advances(url, caplog):
    metadata = {}
    with open_backfill(url, "nothing_here", metadata=metadata) as reader:
        assert reader.read_events() == []
    assert metadata["positions"] == {"prometheus:nothing_here": (START + 100) * 1000}
    assert "no results" in caplog.text


def test_prometheus_source_stays_within_point_and_sample_limits(url):
    with open_backfill(url, "long", 3 * LONG_SERIES_LENGTH, "1s") as reader:
        assert reader.read_values() == [n % 97 for n in range(LONG_SERIES_LENGTH)]
    assert max(result.lag for result in reader.results) == 3 * LONG_SERIES_LENGTH
    with open_backfill(url, "wide", 1500, "1s") as reader:
        assert reader.read_values() == [t for t in range(1000) for _ in range(30)]


def test_prometheus_source_identifies_unlabelled_bad_sample_by_time(url, tmp_path, capsys):
    assert (
        watch_records(url, tmp_path, "--query", "vector(1)/0", "--model", "normal", expected_status=1) == []
    )
    assert f"skipped the sample at {datetime.fromtimestamp(START, UTC):%F %T}," in capsys.readouterr().err


def test_prometheus_source_classifies_errors(url):
    with pytest.raises(UsageError, match="parse error"), open_backfill(url, "sum(") as reader:
        reader.read_events()
    with (
        pytest.raises(UsageError, match="not a Prometheus API response"),
        open_backfill(f"{url}/else", "up") as reader,
    ):
        reader.read_events()
    unreachable_url = f"http://me:hunter2@127.0.0.1:{find_free_port()}"
    with pytest.raises(TransientError, match="refused"), open_backfill(unreachable_url, "up") as reader:
        reader.poll()
    assert "hunter2" not in reader.source.name


def test_prometheus_source_is_exactly_once_across_kills(url, tmp_path):
    output, rng, count = (
        tmp_path / "records.jsonl",
        random.Random(4),
        min(250 * KILL_COUNT, LONG_SERIES_LENGTH),
    )
    arguments = [url, "--query", "long", "--key", "key", "--model", "normal", "--step", "1s"]
    arguments += ["--since", START, "--until", START + count - 1, "--state", "state", "--output", output]
    small_ranges = (
        f"{FREQUENT_CHECKPOINTS}\nimport stream.connectors.prometheus.source as p; p.MAX_POINTS_PER_QUERY = 2"
    )
    for _ in range(KILL_COUNT):
        size = output.stat().st_size if output.exists() else 0
        with WatchProcess(tmp_path, *arguments, prelude=small_ranges) as process:
            process.wait_until(lambda: output.exists() and output.stat().st_size > size)  # noqa: B023
            time.sleep(rng.uniform(0.0, 0.3))
    with WatchProcess(tmp_path, *arguments) as process:
        assert process.popen.wait(60) == 0, process.log
    events = [{"key": "a", "time": START + n, "value": n % 97} for n in range(count)]
    assert read_json_lines(output) == [
        record | {"labels": {"__name__": "long", "key": "a"}}
        for record in replay_records(events, time="time")
    ]


def test_prometheus_source_reads_each_scrape_once_until_series_is_stale(url):
    wait_until(lambda: ExporterHandler.scrape_count)
    with open_reader(url, query="scrapes", step="50ms", delay="1s", since="30s") as reader:
        values = reader.read_values(3)
        ExporterHandler.is_exposed, last_count = False, ExporterHandler.scrape_count
        end = time.time() + 0.7
        while reader.results[-1].watermark < end:
            values += [event["value"] for event in reader.poll()]
    assert values == sorted(set(values))
    assert last_count - 1 <= values[-1] <= last_count + 1


JOIN = "last_over_time(left[5s]) * on (job) last_over_time(right[5s])"


def test_prometheus_source_reports_and_skips_only_failing_steps(url):
    with open_backfill(url, JOIN) as reader:
        assert reader.read_values() == [0, 10, 20, 30, 60, 70, 80, 90, 100]
    for seconds, (reason, _) in zip((40, 50), reader.bad_rows, strict=True):
        assert reason.startswith(
            f"the step at {datetime.fromtimestamp(START + seconds, UTC):%F %T}: found duplicate"
        )


def test_prometheus_source_resumes_at_failing_step(url):
    metadata = {}
    for seconds, expected in ((30, [0, 10, 20, 30]), (40, []), (70, [60, 70])):
        with open_backfill(url, JOIN, seconds, metadata=metadata) as reader:
            assert reader.read_values() == expected


def test_prometheus_source_fails_if_every_step_fails(url):
    with (
        pytest.raises(DataError, match="every step"),
        open_reader(url, query=JOIN, step="10s", since=START + 40, until=START + 50) as reader,
    ):
        reader.read_events()


def test_prometheus_source_keeps_labels_that_all_series_of_a_key_share(url, tmp_path):
    arguments = ["--query", "requests_total", "--model", "normal"]
    labels = {"__name__": "requests_total", "dc": "x"}
    assert watch_records(url, tmp_path, *arguments)[0]["labels"] == labels | {"host": "a"}
    assert watch_records(url, tmp_path, *arguments, "--key", "dc")[0]["labels"] == labels
