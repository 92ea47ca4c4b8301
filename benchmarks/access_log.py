"""Replaying an access log, beside a script that applies the same expression to each line and updates river.

python -m benchmarks.access_log [LINES]
"""

import re
import sys
import tempfile
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np
from river import proba

import stream
from benchmarks.harness import best_times, duration, header, row
from benchmarks.ratios import load_compiled_code
from stream.io.readers.logs import COMBINED_PREFIX

ROUTE_PATTERN = r'\[(?P<time>[^]]+)\] "[A-Z]+ (?P<route>/[^/? ]*)[^"]*" (?P<status>\d+)'
TIME_FORMAT = "%d/%b/%Y:%H:%M:%S %z"
USER_AGENT = (
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0 Safari/537.36"
)
CASES = {
    "`combined`, by path": (COMBINED_PREFIX, {"input_format": "combined", "key": "path"}),
    "`pattern`, by route": (ROUTE_PATTERN, {"pattern": ROUTE_PATTERN, "key": "route"}),
}


def write_log(path, line_count):
    """Write 20 requests a second to 1,000 paths under 50 routes. 2% of them fail."""
    rng, start = np.random.default_rng(0), datetime(2026, 1, 5, tzinfo=UTC)
    pages, failures = rng.integers(1000, size=line_count).tolist(), (rng.random(line_count) < 0.02).tolist()
    with path.open("w") as file:
        for index, (page, has_failed) in enumerate(zip(pages, failures, strict=True)):
            timestamp = start + timedelta(seconds=index // 20)
            file.write(
                f'192.0.2.{index % 250} - - [{timestamp:{TIME_FORMAT}}] "GET /route{page % 50}/{page} HTTP/1.1" '
                f'{503 if has_failed else 200} {page * 7} "https://example.com/" "{USER_AGENT}"\n'
            )


def run_script(path, pattern, key, parses_time):
    search, posteriors = re.compile(pattern).search, defaultdict(lambda: proba.Beta(0.5, 0.5))
    with path.open() as file:
        for line in file:
            match = search(line)
            if parses_time:
                datetime.strptime(match["time"], TIME_FORMAT)
            posteriors[match[key]].update(match["status"].startswith("5"))
    return {name: {"alpha": beta.alpha, "beta": beta.beta} for name, beta in posteriors.items()}


def run_replay(path, options):
    records = stream.replay(
        path,
        "bernoulli",
        value="status",
        success="5xx",
        time="time",
        fields="key,posterior.params",
        final=True,
        **options,
    )
    return {key: posterior["params"] for key, posterior in records.rows()}


def compare_speeds(path, line_count):
    """`replay` always parses the times. The script is timed with `strptime` and without."""
    header(f"{line_count:,} lines, per line", "replay", "script", "ratio", "script without times", "ratio")
    for label, (pattern, options) in CASES.items():
        replay, script = (
            partial(run_replay, path, options),
            partial(run_script, path, pattern, options["key"]),
        )
        assert replay() == script(False)
        own, *peers = best_times(replay, partial(script, True), partial(script, False))
        cells = [cell for peer in peers for cell in (duration(peer / line_count), f"{peer / own:.1f}x")]
        row(label, duration(own / line_count), *cells)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        log, count = Path(directory) / "access.log", int(sys.argv[1]) if sys.argv[1:] else 1_000_000
        write_log(log, count)
        load_compiled_code(stream.model("bernoulli"))
        compare_speeds(log, count)
