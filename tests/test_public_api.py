"""The public API as a type checker, `help` and a notebook's completion see it."""

import inspect
import subprocess
import sys

import pytest

import stream
from stream.core.event import COVARIATE_NAMES
from stream.core.options import get_options
from stream.engine.options import SETTING_NAMES, Settings
from stream.updaters.factory import MODEL_NAMES, ConstantKeywords, FamilyKeywords, get_constant_names
from tests.support import ROOT

# Strict mode reports an unused ignore comment, so each marked line must fail with that code, and no other line may.
USER_SCRIPT = """
from datetime import UTC, datetime, timedelta
from typing import Any, assert_type

import numpy as np
import polars as pl

import stream

exact = stream.model("gamma", shape=2, prior={"shape": 1, "rate": 1})
pooled = exact.merge(exact.update(exact.initial(), 1.5), exact.batch([2.0, 3.0]))
assert_type(exact.posterior(pooled), stream.Distribution)
adaptive = stream.model("poisson", half_life=timedelta(minutes=10))
assert_type(adaptive.predictive(adaptive.initial()), stream.Distribution)
assert_type(exact.posterior(pooled).mean, float | Any)
quartiles = exact.posterior(pooled).quantile([0.25, 0.75])
adaptive.update(adaptive.initial(), 3, exposure=2, time=datetime.now(UTC))
updater: stream.Updater[Any] = exact
stream.Experiment(adaptive)

monitor = stream.Monitor(adaptive, level=0.9, rules=["above 5"], silence="10m")
record = monitor.observe(np.int64(3), key="web-1", time=datetime.now(UTC), exposure=2)
assert_type(record, stream.Record)
assert_type(record.n, int)
assert_type(record.alert, bool)
assert_type(record.reason, str | None)
assert_type(record.surprise, float | None)
width: float = record.posterior.high - record.posterior.low
probability: float = record.posterior.cdf(4.0)
stream.model("poisson", prior=record)
with monitor.subscribe(lambda published: print(published.key)):
    assert_type(monitor.tick("2030-01-01"), list[stream.Record])
stream.save(monitor, "state")
assert_type(stream.load("state", max_keys=10), stream.Monitor | Any)  # or a saved Experiment
assert_type(stream.replay("log.csv", "normal", value="ms", window=100, bucket="1m"), pl.DataFrame)

stream.model("normal", half_lfe=10)  # type: ignore[call-overload]
stream.Monitor("normal", silense="1m")  # type: ignore[call-arg]
stream.Monitor("normal", level="high")  # type: ignore[arg-type]
stream.load("state", max_key=10)  # type: ignore[call-arg]
stream.load("state").obsrve  # type: ignore[union-attr]
stream.replay("log.csv", valeu="ms")  # type: ignore[call-arg]
monitor.observe(3, exposur=2)  # type: ignore[call-arg]
exact.update(pooled, 1.5, wieght=2)  # type: ignore[call-arg]
adaptive.predictive(adaptive.initial(), exposur=2)  # type: ignore[call-arg]
exact.posterior(pooled).mean.rael  # type: ignore[union-attr]
record.suprise  # type: ignore[attr-defined]
record.posterior.meen  # type: ignore[attr-defined]
stream.Moniter  # type: ignore[attr-defined]
"""

HELP_WITHOUT_EXTRAS = """
import pydoc, sys
sys.modules.update(dict.fromkeys(["pyspark", "pandas", "pyarrow", "matplotlib", "fastapi"]))
import stream
print(pydoc.render_doc(stream, renderer=pydoc.plaintext))
"""


def test_strict_mypy_accepts_a_user_script_and_rejects_its_mistakes(tmp_path):
    (tmp_path / "script.py").write_text(USER_SCRIPT)
    command = [sys.executable, "-m", "mypy", "--strict", tmp_path / "script.py"]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert [line for line in process.stdout.splitlines() if "script.py" in line] == []
    assert process.stdout.splitlines()[-1].startswith(("Success", "Found")), process.stderr


def test_help_works_without_the_optional_dependencies():
    process = subprocess.run([sys.executable, "-c", HELP_WITHOUT_EXTRAS], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "half_life: Halve the weight" in process.stdout


@pytest.mark.parametrize(
    "function", [stream.model, stream.Monitor.__init__, stream.Monitor.observe, stream.load, stream.replay]
)
def test_signature_names_every_keyword_and_docstring_describes_it(function):
    for name, parameter in inspect.signature(function).parameters.items():
        assert parameter.kind != parameter.VAR_KEYWORD
        assert name == "self" or f"    {name}: " in function.__doc__


def test_settings_has_a_field_for_each_declared_option():
    assert set(Settings.__struct_fields__) == set(SETTING_NAMES)


def test_family_constants_are_all_declared_as_options():
    constant_names = {constant for name in MODEL_NAMES for constant in get_constant_names(name)}
    assert constant_names == set(get_options(FamilyKeywords))
    assert constant_names - set(COVARIATE_NAMES) == set(get_options(ConstantKeywords))
