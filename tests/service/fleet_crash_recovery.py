"""kill -9 at random points during remote write, and then a check of the events, incidents and notifications."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import batched, count

import cramjam
import httpx
import polars as pl

from stream.connectors.push.remote_write import MESSAGE_CLASSES
from stream.core.labels import format_series_key
from stream.service.storage import open_read_transaction
from stream.service.storage.export import StreamExport
from tests.service.crash_recovery import SUPERVISOR_PRELUDE, kill_at_random
from tests.service.harness import ServiceProcess, find_free_port, run_webhook_receiver, wait_until

CONFIG = """
[streams.load]
model = "normal-known-sd"
sd = 1
window = 1
metric_name = "load"
rules = "above 50"
alert_rate = 0
max_alert_age = "365d"

[[webhooks]]
name = "incidents"
url = "{url}/incidents"

[[webhooks]]
name = "alerts"
url = "{url}/alerts"
group = false
"""
ZONES = "abc"
SERIES = [{"__name__": "load", "az": az, "host": f"{az}{index}"} for az in ZONES for index in range(4)]
START_SECONDS, STEP_SECONDS = int(time.time()) - 100 * 86400, 60
CYCLE_LENGTH, OUTAGE_STEPS = 20, range(10, 15)
"""In each cycle of scrapes, one zone is down for these steps."""


def get_failed_zone(cycle):
    return ZONES[cycle % len(ZONES)]


def get_value(labels, scrape):
    cycle, step = divmod(scrape, CYCLE_LENGTH)
    return 100.0 if step in OUTAGE_STEPS and labels["az"] == get_failed_zone(cycle) else 10.0


def encode_request(series, scrape):
    request = MESSAGE_CLASSES["WriteRequest"]()
    for labels in series:
        encoded = [
            MESSAGE_CLASSES["Label"](name=name, value=text).SerializeToString()
            for name, text in labels.items()
        ]
        timestamp = 1000 * (START_SECONDS + STEP_SECONDS * scrape)
        request.timeseries.add(labels=encoded).samples.add(
            value=get_value(labels, scrape), timestamp=timestamp
        )
    return bytes(cramjam.snappy.compress_raw(request.SerializeToString()))


def send_scrapes(server, finished, counts):
    """Retry each scrape until it is acknowledged, batched differently each time. Returns the number of cycles."""
    headers, rng = {"content-type": "application/x-protobuf", "content-encoding": "snappy"}, random.Random(0)
    with httpx.Client(timeout=120, trust_env=False, verify=False, headers=headers) as client:
        for scrape in count():
            if scrape % CYCLE_LENGTH == 0 and finished.is_set():
                break
            deadline = time.monotonic() + 120
            while True:
                try:
                    for series in batched(SERIES, rng.randrange(5, len(SERIES) + 1), strict=False):
                        body = encode_request(series, scrape)
                        client.post(f"{server.url}/api/v1/write", content=body).raise_for_status()
                    break
                except httpx.TransportError as error:
                    assert time.monotonic() < deadline
                    counts["interrupted requests"] += not isinstance(error, httpx.ConnectError)
                    time.sleep(0.05)
            counts["samples"] += len(SERIES)
    return scrape // CYCLE_LENGTH


def run_fleet_crash_test(directory, kill_count, seed=0):
    """Returns counts of the work that the kills overlapped, all of which was stored and notified exactly once."""
    finished, counts, rng = threading.Event(), Counter(), random.Random(seed)

    def wait_for_scrapes():
        """A kill follows progress, not wall time, so that it overlaps work on a busy machine too."""
        target, message_count = counts["samples"] + len(SERIES) * rng.randrange(1, 10), len(receiver.messages)
        wait_until(lambda: counts["samples"] >= target or sender.done(), 120)
        counts["processes that sent webhooks"] += len(receiver.messages) > message_count

    with run_webhook_receiver(200) as receiver, ThreadPoolExecutor(1) as pool:
        config = CONFIG.format(url=f"http://127.0.0.1:{receiver.server_port}")
        with ServiceProcess(
            directory, "--port", str(find_free_port()), config=config, prelude=SUPERVISOR_PRELUDE
        ) as server:
            sender = pool.submit(send_scrapes, server, finished, counts)
            try:
                kill_at_random(server, kill_count, rng, wait_for_scrapes)
            finally:
                finished.set()
            cycle_count = sender.result()
            latest_incident = server.client.get("/incidents?limit=1").json()[0]
            assert latest_incident["id"] == cycle_count and latest_incident["ended_at"]
            for name in ("incidents", "alerts"):
                metric = f'bayes_stream_webhook_waiting{{webhook="{name}"}}'
                wait_until(lambda metric=metric: server.get_metric(metric) == 0, 120)
            assert_samples_counted_once(server, cycle_count * CYCLE_LENGTH)
    assert_notified_once(receiver.messages, cycle_count)
    counts["incidents"], counts["notifications"] = cycle_count, len({x["id"] for x in receiver.messages})
    counts["redeliveries"] = len(receiver.messages) - counts["notifications"]
    assert counts["interrupted requests"]
    return counts


def assert_samples_counted_once(server, scrape_count):
    with open_read_transaction(server.data_directory) as connection:
        logged = pl.concat(StreamExport(connection, "load").read_events())
    for labels in SERIES:
        key = format_series_key(labels)
        assert logged.filter(key=key)["value"].to_list() == [
            get_value(labels, i) for i in range(scrape_count)
        ]
        assert server.get("load/state", key=key)["n"] == scrape_count


def assert_notified_once(messages, cycle_count):
    """Delivery is at least once, so a message may repeat, but only under the same id."""
    by_id = {}
    for message in messages:
        assert by_id.setdefault(message["id"], message) == message

    alerts = [
        (datetime.fromisoformat(message["time"]).timestamp(), message["key"], message["status"])
        for message in by_id.values()
        if "incident" not in message
    ]
    assert sorted(alerts) == sorted(
        (START_SECONDS + STEP_SECONDS * (CYCLE_LENGTH * cycle + step), format_series_key(labels), status)
        for cycle in range(cycle_count)
        for labels in SERIES
        if labels["az"] == get_failed_zone(cycle)
        for step, status in ((OUTAGE_STEPS.start, "firing"), (OUTAGE_STEPS.stop, "resolved"))
    )

    announced = [
        (message["status"], message["incident"]) for message in by_id.values() if "incident" in message
    ]
    resolved = [
        (incident["id"], incident["common_labels"], incident["key_count"])
        for status, incident in announced
        if status == "resolved"
    ]
    assert sorted(resolved) == [
        (cycle + 1, {"az": get_failed_zone(cycle)}, 4) for cycle in range(cycle_count)
    ]
    assert {incident["id"] for status, incident in announced if status == "firing"} == set(
        range(1, cycle_count + 1)
    )
