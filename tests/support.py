import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
REPLAY_DATA = ROOT / "replay_data"


def require(found, reason):
    """Skip a test whose server, Java or browser is absent. In CI, fail it."""
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    return found


def flatten_result(value, path=""):
    """Nested results as one flat dict, so that `pytest.approx` can compare them."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if (
        isinstance(value, list)
        and value
        and isinstance(value[0], dict)
        and set(value[0]) == {"label", "value"}
    ):
        value = {entry["label"]: entry["value"] for entry in value}
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {path: value}
    return {
        name: leaf
        for key, part in value.items()
        for name, leaf in flatten_result(part, f"{path}.{key}").items()
    }


def make_event_frame(events):
    """A table of events for the engine, from dicts of `observe`'s arguments."""
    import polars as pl

    def typed(column):
        if column.dtype == pl.List:
            return column.cast(pl.Array(pl.Float64, len(column[0])))
        return column.cast(pl.Float64) if column.dtype.is_numeric() else column

    columns = pl.DataFrame(events, infer_schema_length=None, strict=False)
    return pl.DataFrame([typed(column) for column in columns])


def run_command(*arguments, stdin=None, cwd=None, status=0):
    """Run `bayes-stream` in a process of its own. `records` holds its output as JSON Lines."""
    done = subprocess.run(
        [sys.executable, "-m", "stream", *map(str, arguments)],
        input=stdin,
        cwd=cwd,
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    done.records = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    return done


def force_compiled(monitor):
    """Switch a monitor to compiled code now, compiling it if necessary."""
    monitor._jit.mode = True
    monitor._switch_to_compiled()
    assert monitor._compiled_builder


def assert_compiled_monitor_agrees(model, events, **options):
    """A monitor gives the same records, and the same distributions in them, on compiled code. Returns them."""
    import stream

    for fields in ("n", "default,posterior.median,forecast,info_gain", "default"):
        monitors, found = [stream.Monitor(model, fields=fields, **options) for _ in range(2)], ([], [])
        monitors[0]._jit.mode = False
        force_compiled(monitors[1])
        for monitor, records in zip(monitors, found, strict=True):
            monitor.subscribe(records.append)
            list(monitor.run(events))
        for interpreted, compiled in zip(*found, strict=True):
            assert compiled.to_dict() == interpreted.to_dict()
        for interpreted, compiled in [*zip(*found, strict=True)][:: 1 + len(events) // 20]:
            assert compiled == interpreted
            for name in ("posterior", "predictive", "expected"):
                if summary := getattr(interpreted, name):
                    assert repr(getattr(compiled, name).distribution) == repr(summary.distribution)
                    assert repr(getattr(compiled, name).cdf(0.5)) == repr(summary.cdf(0.5))
        assert monitors[0].counts == monitors[1].counts
    return found[1]
