"""States that release 0.2.0 saved continue as they did then. The files in version_1/ are never rewritten.

NAME.jsonl holds three further events of one model, each with its record. NAME.json is a scenario of
generate_version_1.py.
"""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from queue import SimpleQueue

import numpy as np
import pytest

import stream
from stream.engine.engine import Engine
from stream.engine.options import Settings
from tests.engine.state.generate_version_1 import REPLAY_SCENARIOS, START_TIME
from tests.support import flatten_result

FIXTURE_DIRECTORY = Path(__file__).parent / "version_1"
AUTO_FIXTURES = ["auto", "auto-changepoints"]
"""`auto` has been replaced, so its states continue only approximately."""

MODEL_FIXTURES = sorted({path.stem for path in FIXTURE_DIRECTORY.glob("*.jsonl")}.difference(AUTO_FIXTURES))


def assert_matches_fixture(actual, expected):
    """Every field of `expected` is in `actual`, which may have fields that later releases added."""
    actual_fields = flatten_result(actual)
    for name, value in flatten_result(expected).items():
        assert actual_fields[name] == (
            pytest.approx(value, rel=1e-7) if isinstance(value, float) else value
        ), name


def load_scenario(name, tmp_path):
    state_path = (FIXTURE_DIRECTORY / f"{name}.state").copy_into(tmp_path)
    return state_path, json.loads((FIXTURE_DIRECTORY / f"{name}.json").read_text())


@pytest.mark.parametrize("name", MODEL_FIXTURES)
def test_load_continues_version_1_model(name, tmp_path):
    stream.save(stream.load(FIXTURE_DIRECTORY / f"{name}.state"), tmp_path / "migrated.state")
    monitor = stream.load(tmp_path / "migrated.state")
    for line in (FIXTURE_DIRECTORY / f"{name}.jsonl").read_text().splitlines():
        event, expected = json.loads(line)
        assert_matches_fixture(monitor.observe(**event).to_dict(), expected)


@pytest.mark.parametrize("name", AUTO_FIXTURES)
def test_load_carries_over_version_1_auto_counts_evidence_and_level(name, tmp_path):
    stream.save(stream.load(FIXTURE_DIRECTORY / f"{name}.state"), tmp_path / "migrated.state")
    monitor, seen_keys = stream.load(tmp_path / "migrated.state"), set()
    for line in (FIXTURE_DIRECTORY / f"{name}.jsonl").read_text().splitlines():
        event, expected = json.loads(line)
        record = monitor.observe(**event)
        assert (record.n, record.alert) == (expected["n"], False)
        assert record.posterior.mean == pytest.approx(
            expected["posterior"]["mean"], abs=expected["predictive"]["sd"]
        )
        if record.key not in seen_keys:
            assert record.log_evidence - record.log_score == pytest.approx(
                expected["log_evidence"] - expected["log_score"]
            )
        seen_keys.add(record.key)


def test_replay_carries_over_version_1_auto_profiles(tmp_path):
    state_path, scenario = load_scenario("auto-two-weeks", tmp_path)
    (tmp_path / "input.csv").write_text(scenario["input"])
    records = stream.replay(tmp_path / "input.csv", state=state_path, **scenario["options"])
    old = dict(zip(records.columns, zip(*scenario["records"], strict=True), strict=True))
    assert records["n"].to_list() == list(old["n"])
    assert records["log_score"].mean() > sum(old["log_score"]) / records.height - 0.1
    assert records["reason"].is_not_null().sum() <= sum(reason is not None for reason in old["reason"])
    load = records.filter(key="load")[:24]
    assert (
        max(abs(load["predictive"].struct.field("mean")[:-1] - load["value"][1:])) < 0.5 * load["value"].std()
    )


def test_load_continues_version_1_auto_trend_without_alerts():
    monitor = stream.load(FIXTURE_DIRECTORY / "trend-auto.state")
    assert monitor.get_forecast("a", steps=20)["median"][-1] == pytest.approx(0.5 * 919, abs=3)
    for index, noise in enumerate(np.random.default_rng(1).normal(0, 1, 250), 900):
        assert not monitor.observe(0.5 * index + noise, "a", time=START_TIME.timestamp() + 900 * index).alert


@pytest.mark.parametrize("name", [name for name in REPLAY_SCENARIOS if name != "auto-two-weeks"])
def test_replay_continues_version_1_scenario(name, tmp_path):
    state_path, scenario = load_scenario(name, tmp_path)
    (tmp_path / "input.csv").write_text(scenario["input"])
    records = stream.replay(tmp_path / "input.csv", state=state_path, **scenario["options"])
    assert records.height == len(scenario["records"])
    assert_matches_fixture(json.loads(json.dumps(records.rows(), default=str)), scenario["records"])


def test_restore_keeps_version_1_global_counters():
    engine = Engine(stream.model("poisson", half_life="1h"), Settings.parse(silence="9m", expire="20m"))
    engine.restore((FIXTURE_DIRECTORY / "expiry.state").read_bytes())
    counts = engine.counts
    assert (counts.events, counts.keys, counts.unscored, counts.late) == (14, 3, 4, 0)
    assert (counts.alerts, counts.expired, counts.turned_away) == (3, 1, 0)
    assert sum(engine.get_calibration_counts()) == pytest.approx(counts.events - counts.unscored)
    assert engine.watermark == 1709510400 + 24 * 60


def test_watch_resumes_version_1_position_and_pending_webhooks(tmp_path):
    _, scenario = load_scenario("watch", tmp_path)
    (tmp_path / "watched.csv").write_text(scenario["input"])
    messages = SimpleQueue()

    class RecordingHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), RecordingHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        command = [sys.executable, "-m", "stream", "watch", *scenario["arguments"]]
        command += ["--webhook", f"http://127.0.0.1:{server.server_port}/"]
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
            try:
                delivered = [messages.get(timeout=60) for _ in range(2)]
                records = [json.loads(process.stdout.readline()) for _ in scenario["records"]]
            finally:
                process.terminate()
        server.shutdown()
    assert records == scenario["records"]
    assert [(message["status"], message["record"]["n"]) for message in delivered] == [
        ("firing", 2),
        ("resolved", 3),
    ]
