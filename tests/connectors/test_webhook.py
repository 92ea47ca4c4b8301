"""The webhook of `watch`."""

import io
import random
import re
import sys
import time
from datetime import UTC, datetime
from email.utils import formatdate

import httpx
import pytest
from apprise.plugins.pagerduty import PAGERDUTY_API_LOOKUP

from stream.cli import main
from stream.connectors.factory import open_receiver
from stream.connectors.http_client import parse_retry_after
from stream.connectors.webhooks.notification import Notification
from stream.core.errors import UsageError
from tests.connectors.harness import (
    FREQUENT_CHECKPOINTS,
    WatchProcess,
    append_text,
    find_free_port,
    read_json_lines,
    wait_until,
)
from tests.connectors.servers import run_webhook_server

RULE = "above 50% with 80% probability"
RULE_ARGUMENTS = ["--model", "bernoulli", "--half-life", "2", "--rule", RULE, "--alert-rate", "1e-30"]
EPISODE_VALUES = [1] * 7 + [0] * 7
EPISODE = "".join(f"{value}\n" for value in EPISODE_VALUES)


@pytest.fixture
def run_watch(monkeypatch, capsys, tmp_path):
    """Runs `watch` on `text` with a webhook at `server`. Returns the exit status and stderr."""
    monkeypatch.chdir(tmp_path)

    def run_watch(text, server, *arguments, scheme="http", model_arguments=RULE_ARGUMENTS):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        url = f"{scheme}://127.0.0.1:{server.port}/hooks/T0secret0"
        return main(["watch", *model_arguments, "--webhook", url, *arguments]), capsys.readouterr().err

    return run_watch


def make_backfill(values, step=60):
    """Return CSV text whose last event is now, and the time of each event."""
    times = [int(time.time()) - step * index for index in reversed(range(len(values)))]
    text = "time,value\n" + "".join(
        f"{seconds},{value}\n" for seconds, value in zip(times, values, strict=True)
    )
    return text, [datetime.fromtimestamp(seconds, UTC) for seconds in times]


def test_webhook_delivers_in_order_across_transient_failures(run_watch):
    text = "host,value\n" + "".join(f"a,{value}\n" for value in EPISODE_VALUES * 2)
    with run_webhook_server(503, 302, 200, 408) as server:
        status, stderr = run_watch(text, server, "--key", "host", "--fields", "n")
    assert (status, [post["status"] for post in server.posts]) == (0, ["firing", "resolved"] * 2)
    assert "status 302; retrying" in stderr
    first = server.posts[0]
    assert first["id"].endswith("-firing") and len({post["id"] for post in server.posts}) == 4
    assert first["text"].startswith(f"standard input, a: {RULE}")
    expected = {
        "authorization": None,
        "stream": "standard input",
        "key": "a",
        "reason": RULE,
        "record": {"n": 1},
    }
    assert {name: first[name] for name in expected} == expected


def test_webhook_waits_for_retry_after(run_watch):
    with run_webhook_server((429, "", {"Retry-After": "1"})) as server:
        assert run_watch("1\n", server)[0] == 0
    assert server.request_times[1] - server.request_times[0] >= 1.0


def test_parse_retry_after_reads_seconds_and_dates():
    headers = ["120", formatdate(time.time() + 120, usegmt=True), "-5", "soon", "nan", "9" * 400]
    delays = [parse_retry_after(httpx.Response(429, headers={"Retry-After": header})) for header in headers]
    assert delays == pytest.approx([120, 120, 0, 0, 0, 3600], abs=5)


def test_webhook_drops_rejected_message_and_fails_at_exit(run_watch):
    with run_webhook_server((400, "invalid_payload")) as server:
        status, stderr = run_watch(EPISODE, server)
    assert (status, [post["status"] for post in server.posts]) == (1, ["resolved"])
    assert "which is dropped: status 400 (invalid_payload)" in stderr


@pytest.mark.parametrize("http_status", [401, 404, 410])
def test_webhook_endpoint_error_stops_watch_and_keeps_messages(run_watch, tmp_path, http_status):
    append_text(tmp_path / "log", EPISODE)
    with run_webhook_server((http_status, "no_service at /hooks/T0secret0")) as server:
        status, stderr = run_watch("", server, "log", "--state", "state")
        assert (status, len(server.request_times)) == (1, 1)
        assert f"status {http_status} (no_service at ***)" in stderr and "T0secret0" not in stderr
        assert run_watch("", server, "--state", "state")[0] == 0
    assert [post["status"] for post in server.posts] == ["firing", "resolved"]


def test_webhook_text_escapes_control_characters_and_mentions(run_watch):
    key = "\x1b[2J@everyone <!channel> [a](b)"
    with run_webhook_server() as server:
        run_watch(f"host,value\n{key},1\n", server, "--key", "host")
    (post,) = server.posts
    assert post["key"] == key
    assert not any(markup in post["text"] for markup in ("\x1b", "@everyone", "<", "]("))
    assert "\\x1b[2J@everyone &lt;!channel&gt; [a](b)" in post["text"].replace("\u200b", "")


def test_webhook_sends_through_apprise(run_watch):
    with run_webhook_server(500) as server:
        assert run_watch(EPISODE, server, scheme="json")[0] == 0
    assert [(post["type"], RULE in post["message"]) for post in server.posts] == [
        ("failure", True),
        ("success", True),
    ]


def test_pagerduty_resolution_closes_the_page(monkeypatch):
    firing = Notification("1", "disk", "a", "firing", "spike", "disk, a: spike (critical); value 9")
    resolved = Notification("2", "disk", "a", "resolved", "spike", "disk, a: no longer spike")
    other = Notification("3", "disk", "b", "firing", "spike", "disk, b: spike (critical); value 9")
    with run_webhook_server() as server:
        monkeypatch.setitem(PAGERDUTY_API_LOOKUP, "us", f"http://127.0.0.1:{server.port}/")
        receiver = open_receiver("pagerduty://integration@key?image=no", {})
        for notification in (firing, resolved, other):
            receiver.send([notification])
    assert [post["event_action"] for post in server.posts] == ["trigger", "resolve", "trigger"]
    assert server.posts[0]["dedup_key"] == server.posts[1]["dedup_key"] != server.posts[2]["dedup_key"]


@pytest.mark.parametrize(("http_status", "delivered_count"), [(400, 1), (401, 0)])
def test_apprise_does_not_retry_permanent_failure(run_watch, http_status, delivered_count):
    with run_webhook_server(http_status) as server:
        status, stderr = run_watch(EPISODE, server, scheme="json")
    assert (status, len(server.posts)) == (1, delivered_count)
    assert f"HTTP status {http_status}" in stderr and "T0secret0" not in stderr


@pytest.mark.parametrize(("last_key", "flags"), [("a", []), ("a", ["--alerts-only"]), ("b", [])])
def test_webhook_resolves_alert_of_expired_key(run_watch, last_key, flags):
    rows = [("a", 0, 200), *(("b", seconds, 1) for seconds in range(10, 200, 10)), (last_key, 200, 1)]
    text = "host,time,value\n" + "".join(f"{key},{seconds},{value}\n" for key, seconds, value in rows)
    arguments = ["--model", "poisson", "--rule", "above 50", "--expire", "1m", *flags]
    with run_webhook_server() as server:
        run_watch(text, server, "--key", "host", "--time", "time", model_arguments=arguments)
    assert [(post["key"], post.get("resolution")) for post in server.posts] == [("a", None), ("a", "removed")]


def test_webhook_backfill_sends_only_what_is_still_firing(run_watch):
    text, times = make_backfill(EPISODE_VALUES * 47 + [1] * 122)
    with run_webhook_server() as server:
        status, stderr = run_watch(text, server, "--time", "time")
    (post,) = server.posts
    start = times[post["record"]["n"] - 1]
    assert (status, post["status"], datetime.fromisoformat(post["started_at"])) == (0, "firing", start)
    rate = post["record"]["posterior"]["mean"]
    assert start in times[-122:-117] and 0.5 < rate < 1
    assert post["text"].endswith(f"{RULE} (critical); estimated rate {rate:.1%}; since {start:%F %T} UTC")
    assert "older than max_alert_age" in stderr


@pytest.mark.parametrize(("arguments", "episode_count"), [([], 1), (["--max-alert-age", "3h"], 2)])
def test_webhook_sends_resolved_episodes_within_max_alert_age(run_watch, arguments, episode_count):
    text, _ = make_backfill(EPISODE_VALUES + [0] * 100 + EPISODE_VALUES)
    with run_webhook_server() as server:
        run_watch(text, server, "--time", "time", *arguments)
    assert [post["status"] for post in server.posts] == ["firing", "resolved"] * episode_count


def test_webhook_resolves_old_alert_that_was_sent_before_restart(run_watch):
    lines = make_backfill(EPISODE_VALUES + [0] * 100)[0].splitlines(keepends=True)
    with run_webhook_server() as server:
        for rows in (lines[1:8], lines[8:]):
            run_watch(lines[0] + "".join(rows), server, "--time", "time", "--state", "state")
    firing, resolved = server.posts
    assert (firing["status"], resolved["status"], resolved["started_at"]) == (
        "firing",
        "resolved",
        firing["time"],
    )


def test_webhook_releases_old_firing_alert_once_tailed_file_is_read(tmp_path):
    append_text(tmp_path / "log", make_backfill(EPISODE_VALUES * 10 + [1] * 100)[0])
    prelude = "from stream.connectors.webhooks import max_age; max_age.BACKFILL_TIMEOUT_SECONDS = 0.2"
    with run_webhook_server() as server:
        arguments = ["log", *RULE_ARGUMENTS, "--time", "time", "-o", "out.jsonl"]
        with WatchProcess(
            tmp_path, *arguments, f"--webhook=http://127.0.0.1:{server.port}", prelude=prelude
        ) as process:
            process.wait_until(lambda: server.posts)
            assert process.stop() == 0
    assert [(post["status"], post["record"]["n"] > 140) for post in server.posts] == [("firing", True)]


def test_webhook_outage_delays_no_event_and_messages_survive_kill_and_stop(tmp_path):
    port, state = find_free_port(), tmp_path / "errors.state"
    arguments = [
        "log",
        *RULE_ARGUMENTS,
        "--state",
        state,
        "-o",
        "out.jsonl",
        "--webhook",
        f"http://127.0.0.1:{port}",
    ]
    append_text(tmp_path / "log", EPISODE)
    with WatchProcess(tmp_path, *arguments, prelude=FREQUENT_CHECKPOINTS) as process:
        process.wait_until(lambda: state.exists() and b"no longer" in state.read_bytes())
    append_text(tmp_path / "log", EPISODE)
    with WatchProcess(tmp_path, *arguments) as process:
        process.wait_until(lambda: len(read_json_lines(tmp_path / "out.jsonl")) == 28)
        assert process.stop() == 0
        assert "4 notifications were not delivered; they are kept in the state" in process.log
    with run_webhook_server(port=port) as server, WatchProcess(tmp_path, *arguments) as process:
        process.wait_until(lambda: len(server.posts) == 4)
        assert process.stop() == 0
    alerts = [
        record for record in read_json_lines(tmp_path / "out.jsonl") if record["alert"] or record["resolved"]
    ]
    assert [post["record"] for post in server.posts] == alerts
    assert {post["stream"] for post in server.posts} == {"errors"}
    assert b"no longer" not in state.read_bytes()


@pytest.mark.parametrize(("source", "distinct_count"), [("log", 1), ("-", 2)])
def test_webhook_id_repeats_only_for_replayed_event(tmp_path, source, distinct_count):
    """Restoring the state simulates a kill before the checkpoint. On a pipe, the second event is a new one."""
    state = tmp_path / "state"
    append_text(tmp_path / "log", "1\n" * 7)
    append_text(tmp_path / "other", "0\n")
    with run_webhook_server() as server:
        arguments = [*RULE_ARGUMENTS, "--state", state, "--webhook", f"http://127.0.0.1:{server.port}"]
        with WatchProcess(tmp_path, "other", *arguments) as process:
            process.read_record()
            process.stop()
        initial_state = state.read_bytes()
        for count in (1, 2):
            state.write_bytes(initial_state)
            with WatchProcess(tmp_path, source, *arguments) as process:
                process.send("1\n" * 7)
                wait_until(lambda: len(server.posts) == count)  # noqa: B023
    assert len({post["id"] for post in server.posts}) == distinct_count


@pytest.mark.parametrize("url", ["http://chat..invalid/in", "http://127.0.0.1:80800/in"])
def test_open_receiver_rejects_invalid_server_address(url):
    with pytest.raises(UsageError, match="not a valid server address"):
        open_receiver(url, {})


def test_webhook_describes_anomaly_and_resolves_it_and_silence(run_watch):
    rng, now = random.Random(0), int(time.time())
    rows = [
        (now - 600 + index, "a", 500.0 if 300 <= index < 305 else rng.gauss(100, 1)) for index in range(400)
    ]
    rows += [(now - 600 + index, "b", 1.0) for index in (*range(100), *range(200, 400))]
    text = "time,host,value\n" + "".join(
        f"{seconds},{host},{value}\n" for seconds, host, value in sorted(rows)
    )
    arguments = ["--key", "host", "--time", "time", "--silence", "30s", "--fields", "n"]
    with run_webhook_server() as server:
        run_watch(text, server, *arguments, model_arguments=["--model", "normal"])
    assert [(post["key"], post["reason"], post["status"], post["severity"]) for post in server.posts] == [
        ("b", "silent", "firing", "warning"),
        ("b", "silent", "resolved", "warning"),
        ("a", "spike", "firing", "critical"),
        ("a", "spike", "resolved", "critical"),
    ]
    start = f"{datetime.fromtimestamp(now - 300, UTC):%F %T} UTC"
    pattern = rf"standard input, a: spike \(critical\); value 500, expected 9[78]\.\d+ to 10[12]\.\d+; since {start}"
    assert re.fullmatch(pattern, server.posts[2]["text"])
    assert server.posts[3]["text"] == f"standard input, a: no longer spike; started {start}"
