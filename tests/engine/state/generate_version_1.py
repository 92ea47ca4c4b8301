"""Writes the scenario fixtures in version_1/. It must run under release 0.2.0, which saves format version 1.

Each scenario is NAME.state, saved after a first run, and NAME.json, with the input and records of a second run.
Existing files are never rewritten. Usage: python generate_version_1.py
"""

import json
import shutil
import subprocess
import sys
import tempfile
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np

import stream

OUTPUT_DIRECTORY = Path(__file__).resolve().parent / "version_1"
START_TIME = datetime(2024, 3, 4, tzinfo=UTC)
COLUMNS = {"time": "time", "key": "key", "value": "value"}
FIELDS = "key,time,n,value,posterior.mean,predictive.mean,predictive.sd,log_score,log_evidence,reason"


def format_csv(rows, header="time,key,value"):
    """`rows` are (minutes after START_TIME, *cells)."""
    lines = [
        ",".join(map(str, [f"{START_TIME + timedelta(minutes=minute):%Y-%m-%dT%H:%M:%S}Z", *cells]))
        for minute, *cells in rows
    ]
    return "\n".join([header, *lines, ""])


def make_auto_scenario(rng):
    """16 days of a level and of a count, with daily and weekly cycles. The state is saved during an alert."""
    hours = np.arange(16 * 24 + 40)
    cycle = 1 + 0.4 * np.sin(hours * np.pi / 12) - 0.3 * (hours // 24 % 7 >= 5)
    load, errors = np.round(100 * cycle + rng.normal(0, 2, len(hours)), 1), rng.poisson(20 * cycle)
    load[[200, 380, 418]] += [60, 150, 400]
    errors[410:] = 0
    rows = [
        (60 * hour, key, values[hour])
        for hour in hours.tolist()
        for key, values in (("load", load), ("errors", errors))
    ]
    options = {"model": "auto", "timezone": "Europe/Paris", "fields": f"{FIELDS},leader"}
    return options, format_csv(rows[:-80]), format_csv(rows[-80:])


def make_cusum_scenario(rng):
    """Saved with unequal evidence of a shift up, a shift down and a wider spread, and during a cooldown."""
    values = {key: rng.normal(0, 1, 216) for key in ("up", "down", "cooldown")}
    values["up"][194:] += 2.0
    values["down"][196:] -= 2.0
    values["cooldown"][[190, 202]] = 9.0
    rows = [(minute, key, round(values[key][minute], 2)) for minute in range(216) for key in values]
    return (
        {"model": "normal", "fields": "key,n,surprise,reason"},
        format_csv(rows[:600]),
        format_csv(rows[600:]),
    )


def make_rules_scenario(rng):
    """Saved with both rules, one rule and no rule firing."""
    levels = {"both": [30] * 6 + [12] * 3 + [1] * 3, "one": [12] * 8 + [1] * 4, "none": [1] * 7 + [30] * 5}
    rows = [(minute, key, levels[key][minute]) for minute in range(12) for key in levels]
    options = {"model": "poisson", "window": 2, "rules": ["above 5", "above 20"], "alert_rate": 1e-300}
    return options | {"fields": "key,n,reason,resolved"}, format_csv(rows[:18]), format_csv(rows[18:])


def make_expiry_scenario(rng):
    """Saved with a silent key, a key that is about to become silent, and one that has expired."""
    minutes = {"expired": [0, 33], "silent": [1, 14, 41], "idle": [2, 9, 16, 22, 37], "busy": range(0, 44, 4)}
    rows = sorted((minute, key, rng.poisson(9)) for key in minutes for minute in minutes[key])
    options = {"model": "poisson", "half_life": "1h", "silence": "9m", "expire": "20m", "fields": FIELDS}
    first_count = sum(minute <= 24 for minute, *_ in rows)
    return options, format_csv(rows[:first_count]), format_csv(rows[first_count:])


def make_counter_scenario(rng):
    """Saved with two baselines. The second run has a late reading, and a key whose baseline expires."""
    header = "time,key,value,total"
    first = [(0, "old", 3, 30), (7, "a", 10, 100), (8, "a", 12, 150), (8, "b", 500, 900), (9, "a", 17, 210)]
    second = [(8.5, "a", 13, 160), (9, "b", 504, 990), (10, "a", 20, 260), (11, "a", 21, 300)]
    second += [(11, "old", 9, 90), (12, "old", 10, 97)]
    options = {"model": "binomial", "trials": "total", "counter": True, "expire": "10m", "fields": FIELDS}
    return options, format_csv(first, header), format_csv(second, header)


def make_bucket_scenario(rng):
    """Saved with two open buckets that differ in index, value and trials."""
    header = "time,key,value,total"
    first = [(0, "a", 1, 10), (3, "b", 2, 7), (6, "a", 3, 20), (8, "a", 4, 30)]
    second = [(9, "a", 5, 11), (11, "a", 0, 5), (16, "b", 1, 3), (16, "a", 2, 9)]
    options = {"model": "binomial", "trials": "total", "bucket": "5m", "fields": FIELDS}
    return options, format_csv(first, header), format_csv(second, header)


def make_partial_line_scenario(rng):
    """Saved after reading 12 from a last line that later becomes 1234."""
    complete = format_csv([(0, "a", 1200), (1, "a", 1250), (2, "a", 1234), (3, "a", 1210)])
    return {"model": "poisson", "fields": FIELDS}, complete[: complete.index("1234") + 2], complete


REPLAY_SCENARIOS = {
    "auto-two-weeks": make_auto_scenario,
    "cusum": make_cusum_scenario,
    "rules": make_rules_scenario,
    "expiry": make_expiry_scenario,
    "counter": make_counter_scenario,
    "bucket": make_bucket_scenario,
    "partial-line": make_partial_line_scenario,
}

# States whose clock was moved by one wrong timestamp. Each has the options of its name.
FUTURE_CLOCK_OPTIONS = {
    "half-life": {"model": "poisson", "half_life": "1h", "silence": "10m"},
    "window": {"model": "poisson", "window": "1h", "expire": "1h"},
    "counter": {"model": "poisson", "counter": True},
    "bucket": {"model": "poisson", "bucket": "1d"},
}


def write_scenario(name, state_path, **content):
    if not (OUTPUT_DIRECTORY / f"{name}.state").exists():
        assert state_path.read_bytes().startswith(b"bayes-stream state 1\n"), "run this under release 0.2.0"
        shutil.copy(state_path, OUTPUT_DIRECTORY / f"{name}.state")
        if content:
            text = json.dumps(content, default=str).replace("}, {", "},\n{").replace("], [", "],\n[")
            (OUTPUT_DIRECTORY / f"{name}.json").write_text(text + "\n")


def generate_replay_scenario(name, directory):
    options, first_input, second_input = REPLAY_SCENARIOS[name](np.random.default_rng(0))
    options |= COLUMNS
    input_path, state_path = directory / f"{name}.csv", directory / f"{name}.state"
    input_path.write_text(first_input)
    stream.replay(input_path, state=state_path, **options)
    saved_path = state_path.copy(directory / "saved.state")
    input_path.write_text(second_input)
    records = stream.replay(input_path, state=state_path, **options)
    write_scenario(name, saved_path, options=options, input=second_input, records=records.rows())


def generate_future_clock_state(name, directory):
    rows = [(minute, key, 10 + minute) for minute in range(5) for key in "ab"]
    rows[4] = (2 + 365 * 1440, "a", 12)
    input_path, state_path = directory / "future.csv", directory / f"future-clock-{name}.state"
    input_path.write_text(format_csv(rows))
    stream.replay(input_path, state=state_path, **FUTURE_CLOCK_OPTIONS[name], **COLUMNS)
    write_scenario(state_path.stem, state_path)


def generate_trend_state(directory):
    """`auto` after 900 values, 15 minutes apart, that rise by 0.5 a step with unit noise."""
    values = 0.5 * np.arange(900) + np.random.default_rng(0).normal(0, 1, 900)
    input_path, state_path = directory / "trend.csv", directory / "trend-auto.state"
    input_path.write_text(format_csv([(15 * index, "a", value) for index, value in enumerate(values)]))
    stream.replay(input_path, "auto", state=state_path, **COLUMNS)
    write_scenario(state_path.stem, state_path)


def run_watch(arguments, record_count, directory):
    """Run `watch` until it has written `record_count` records, and return them."""
    command = [sys.executable, "-m", "stream", "watch", *arguments]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True) as process:
        records = [json.loads(process.stdout.readline()) for _ in range(record_count)]
        process.terminate()
    return records


class UnavailableHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_error(503)

    def log_message(self, *arguments):
        pass


def generate_watch_scenario(directory):
    """Saved with a position in a CSV file whose dialect was inferred, and two undelivered webhook messages."""
    lines = ["time;key;value\n", *(f"{13 + day}/03/2024;a;{x},5\n" for day, x in enumerate([1, 30, 1]))]
    appended = "01/04/2024;a;1,250\n02/04/2024;a;2,5\n"
    arguments = [
        "watched.csv",
        "--model",
        "normal-known-sd",
        "--sd",
        "1",
        "--window",
        "1",
        "--rule",
        "above 9",
    ]
    arguments += ["--time", "time", "--key", "key", "--value", "value", "--alert-rate", "1e-300"]
    arguments += ["--fields", "key,time,n,value", "--state", "watch.state"]
    (directory / "watched.csv").write_text("".join(lines))
    with HTTPServer(("127.0.0.1", 0), UnavailableHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        run_watch([*arguments, "--webhook", f"http://127.0.0.1:{server.server_port}/"], 3, directory)
        server.shutdown()
    saved_path = (directory / "watch.state").copy(directory / "saved.state")
    (directory / "watched.csv").write_text(text := "".join(lines) + appended)
    write_scenario(
        "watch", saved_path, arguments=arguments, input=text, records=run_watch(arguments, 2, directory)
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        for scenario_name in REPLAY_SCENARIOS:
            generate_replay_scenario(scenario_name, Path(temporary_directory))
        for scenario_name in FUTURE_CLOCK_OPTIONS:
            generate_future_clock_state(scenario_name, Path(temporary_directory))
        generate_trend_state(Path(temporary_directory))
        generate_watch_scenario(Path(temporary_directory))
