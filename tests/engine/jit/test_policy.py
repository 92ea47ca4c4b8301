import os
import subprocess
import sys
import time
from concurrent.futures import Future
from typing import Any

import numpy as np
import polars as pl
import pytest

import stream
from stream.distributions import Beta, Normal
from stream.engine.engine import Engine
from stream.engine.jit import background, executor, policy, profiler
from stream.engine.jit.background import CompilationTask
from stream.engine.jit.policy import JitThresholds
from stream.families.bernoulli import BernoulliModel
from tests.support import assert_compiled_monitor_agrees, force_compiled


@pytest.fixture(autouse=True)
def isolated_tasks(monkeypatch):
    """Start each test as a new process does, with no code loaded and no time spent."""
    monkeypatch.setattr(background, "_tasks", {})


@pytest.fixture
def zero_thresholds(monkeypatch):
    for name in ("COMPILED_SECONDS_PER_EVENT", "TOLERATED_CPU_SHARE", "BURST_CAPACITY_SECONDS"):
        monkeypatch.setattr(profiler, name, 0.0)
    monkeypatch.setitem(policy.THRESHOLDS, "per_event", JitThresholds(0.0, 0.0))


@pytest.fixture
def steps(monkeypatch):
    """The steps that the policy takes, with a cache that is empty and a compiler that never finishes."""
    taken, finished = [], Future()
    finished.set_result(None)
    monkeypatch.setattr(CompilationTask, "start_lookup", lambda task: taken.append("lookup") or finished)
    monkeypatch.setattr(
        CompilationTask, "start_compilation", lambda *_, **__: taken.append("compile") or Future()
    )
    return taken


@pytest.mark.parametrize(
    ("mode", "seconds", "expected"),
    [
        (None, 0.5, []),
        (None, 1.0, ["lookup"]),
        (None, 5.0, ["lookup", "compile"]),
        ("background", 0.1, []),
        ("background", 1.0, ["lookup", "compile"]),
        ("per_event", 0.5, []),
        ("per_event", 1.0, ["lookup"]),
        ("per_event", 5.0, ["lookup", "compile"]),
        (False, 1e6, []),
    ],
)
def test_jit_policy_takes_the_steps_that_the_work_justifies(steps, mode, seconds, expected):
    jit = Engine(stream.model("bernoulli"), compile=mode).jit
    jit.add_interpreted_time(seconds / 2)
    assert jit.get_compiled_function(pending_seconds=seconds / 2) is None
    assert steps == expected


def test_jit_policy_accumulates_time_across_engines_of_one_model_type(steps):
    for name, prior in [("bernoulli", "flat"), ("normal", None), ("bernoulli", "jeffreys")]:
        assert steps == []
        jit = Engine(stream.model(name, prior)).jit
        jit.add_interpreted_time(0.5)
        jit.get_compiled_function()
    assert steps == ["lookup"]


def test_executor_switches_to_compiled_code_within_a_batch(monkeypatch):
    model, events = stream.model("bernoulli"), pl.DataFrame({"value": [1.0, 0.0, 0.0] * 200})
    expected = Engine(model, compile=False).process_batch(events).records
    engine, interpreted_ranges = Engine(model, compile="background"), []
    interpret = executor.TieredExecutor._interpret

    def finish_compiling_meanwhile(self, inputs, output, status, start, end):
        interpreted_ranges.append((start, end))
        engine.jit._get_task().load(may_compile=True)
        return interpret(self, inputs, output, status, start, end)

    monkeypatch.setattr(executor.TieredExecutor, "_interpret", finish_compiling_meanwhile)
    assert engine.process_batch(events).records.equals(expected)
    assert interpreted_ranges == [(0, executor.FIRST_CHUNK_ROWS)]


def test_compiled_monitor_agrees_under_rules_silence_and_a_growing_window():
    rng = np.random.default_rng(0)
    times, values = np.cumsum(rng.integers(-2, 6, 400)), rng.poisson(rng.choice([4] * 19 + [60], 400))
    events = [
        {
            "value": int(value),
            "key": str(rng.integers(3)),
            "time": float(seconds),
            "exposure": 1.0 + value % 2,
        }
        for seconds, value in zip(times, values, strict=True)
    ]
    options = {"silence": "7s", "expire": "12s", "rules": ["above 12 with 80%", "below 5"], "threshold": 10}
    records = assert_compiled_monitor_agrees(stream.model("poisson", window=9), events, **options)
    assert {"silent", "below 5"} < {record.reason for record in records}
    assert any(record.expected for record in records)
    assert any(record.resolved for record in records)


def test_compiled_monitor_agrees_while_keys_are_added_and_covariates_come_and_go():
    rng = np.random.default_rng(1)
    events = [
        {"value": float(rng.integers(2)), "key": f"k{rng.integers(1 + index // 4)}"}
        | ({"weight": 3.0} if index % 7 == 0 else {})
        for index in range(400)
    ]
    assert_compiled_monitor_agrees(stream.model("bernoulli"), events)


def test_compiled_monitor_rejects_an_invalid_value_without_changing_state():
    monitor = stream.Monitor("bernoulli", prior="flat")
    force_compiled(monitor)
    monitor.observe(1.0)
    with pytest.raises(stream.InvalidObservation, match="value 7"):
        monitor.observe(7.0)
    assert monitor.observe(0.0).posterior.params == {"alpha": 2, "beta": 2}


def test_monitor_switches_to_compiled_code_when_busy(zero_thresholds):
    monitor, event_count = stream.Monitor("bernoulli", prior="flat"), 0
    while not monitor._compiled_builder:
        event_count = [monitor.observe(1.0) for _ in range(100)][-1].n
        time.sleep(0.02)
    assert monitor.observe(0.0).posterior.params == {"alpha": event_count + 1, "beta": 2}


def test_monitor_of_vectors_is_never_compiled(zero_thresholds, steps):
    monitor = stream.Monitor("multinomial")
    assert [monitor.observe([1, 2]) for _ in range(200)][-1].n == 200
    assert steps == []


def test_monitor_with_a_low_event_rate_never_loads_the_compiler(monkeypatch, steps):
    minutes = iter(range(10**6))
    monkeypatch.setattr(profiler, "monotonic", lambda: 60.0 * next(minutes))
    monkeypatch.setattr(profiler, "BURST_CAPACITY_SECONDS", 0.0)
    monkeypatch.setitem(policy.THRESHOLDS, "per_event", JitThresholds(0.0, 0.0))
    monitor = stream.Monitor("normal")
    assert [monitor.observe(float(x % 7)) for x in range(200)][-1].n == 200
    assert steps == []


@pytest.mark.parametrize("reads_intervals", [False, True])
def test_profiler_counts_intervals_only_if_they_are_read(
    reads_intervals, zero_thresholds, steps, monkeypatch
):
    calls = []
    monkeypatch.setattr(Beta, "bounds", lambda beta, tail: calls.append(beta) or (0.0, 1.0))
    monkeypatch.setattr(profiler, "thread_time", lambda: 1e-3 * len(calls))
    monitor = stream.Monitor("bernoulli")
    for _ in range(200):
        record = monitor.observe(1.0)
        assert not reads_intervals or record.posterior.high == 1.0
    assert bool(steps) == bool(calls) == reads_intervals


FORK_WHILE_LOADING = """
import os, signal, sys, time
import stream
from stream.engine.engine import Engine

Engine(stream.model("bernoulli")).jit.load_cached()
while "numba" not in sys.modules:
    time.sleep(0.001)
if child := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
signal.alarm(60)
import numba
Engine(stream.model("normal")).jit.load_cached().result()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform has no fork")
def test_load_cached_works_in_a_process_forked_during_a_load():
    assert subprocess.run([sys.executable, "-c", FORK_WHILE_LOADING], check=False).returncode == 0


class LooselyTypedModel(BernoulliModel):
    """Its first predictive has an int where later ones have floats, and `extra` may be of any type."""

    extra: Any = None

    def predict(self, state, event):
        return Normal(state.successes / 4 if state.successes else 0, 1.0)


def test_compiled_monitor_keeps_the_fraction_of_a_parameter_that_starts_as_an_int():
    monitor = stream.Monitor(LooselyTypedModel())
    force_compiled(monitor)
    assert monitor.observe(1).predictive.cdf(0.25) == 0.5


def test_jit_policy_does_not_share_code_between_models_whose_field_types_differ():
    assert Engine(LooselyTypedModel(), compile=True).jit.get_compiled_function()
    assert Engine(LooselyTypedModel()).jit.is_compiled
    assert not Engine(LooselyTypedModel(extra=1.0)).jit.is_compiled
