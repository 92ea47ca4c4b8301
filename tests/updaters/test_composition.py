import numpy as np
import polars as pl
import pytest

import stream
from stream import families
from stream.engine.engine import Engine
from tests.support import assert_compiled_monitor_agrees

CONSTANTS = {
    "binomial": {"trials": 9},
    "negative-binomial": {"size": 2},
    "gamma": {"shape": 2},
    "normal-known-sd": {"sd": 2},
    "normal-known-mean": {"mean": 0},
    "pareto": {"minimum": 0.5},
}
WRAPPERS = [
    {"half_life": 6},
    {"half_life": "10m"},
    {"window": 7},
    {"window": "30m"},
    {"changepoints": True},
    {"season": 2, "window": 5},
    {"season": "1h", "half_life": "2h", "timezone": "Asia/Tokyo"},
]


def generate_events(name, count=20):
    rng = np.random.default_rng(0)
    for index in range(count):
        integers = rng.integers(1, 9, 3)
        value = {
            "bernoulli": integers[0] % 2,
            "categorical": "abcd"[integers[0] % 4],
            "multinomial": integers,
            "multivariate-normal": integers[:2] + rng.random(2),
        }.get(name, integers[0])
        details = {"features": rng.random(2)} if name == "regression" else {}
        yield value, {"time": 1.7e9 + 200 * (index - 3 * (index % 5 == 4)), **details}


def observe_all(monitor, events):
    return [monitor.observe(value, **details).to_dict() for value, details in events]


@pytest.mark.parametrize("options", WRAPPERS, ids=str)
@pytest.mark.parametrize("name", families.NAMES)
def test_wrappers_run_over_every_family_and_resume_exactly(name, options, tmp_path):
    model, events = stream.model(name, **CONSTANTS.get(name, {}), **options), list(generate_events(name))
    saved_options = dict(model.options)
    assert stream.model(saved_options.pop("model"), **saved_options) == model
    records = observe_all(stream.Monitor(model), events)
    assert any(record["log_score"] is not None for record in records) or "timezone" in options

    monitor, resumed = stream.Monitor(model), []
    step = 1 if name in ("normal", "categorical") else 7
    for start in range(0, len(events), step):
        resumed += observe_all(monitor, events[start : start + step])
        stream.save(monitor, tmp_path / "state")
        monitor = stream.load(tmp_path / "state")
    assert resumed == records


@pytest.mark.parametrize("name", families.NAMES)
def test_window_equals_batch_for_every_family(name):
    family, model = (stream.model(name, **CONSTANTS.get(name, {}), window=window) for window in (None, 7))
    events, state = list(generate_events(name)), model.initial()
    for value, details in events:
        state = model.update(state, value, **details)
    values, details = zip(*events[-7:], strict=True)
    covariates = (
        {"features": [event_details["features"] for event_details in details]} if name == "regression" else {}
    )
    assert model.posterior(state).sd == pytest.approx(family.posterior(family.batch(values, **covariates)).sd)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("normal", {"changepoints": True}),
        ("poisson", {"season": "1h", "window": "3h", "timezone": "Europe/Paris"}),
        ("normal", {"half_life": "10m"}),
    ],
    ids=str,
)
def test_wrappers_give_identical_records_when_compiled(name, options):
    rng = np.random.default_rng(0)
    events = pl.DataFrame(
        {
            "value": rng.poisson(np.repeat([20, 90, 5], 200)).astype(float),
            "key": rng.choice(["a", "b"], 600),
            "time": 30.0 * np.arange(600) - rng.integers(0, 2000, 600) * (rng.random(600) < 0.2),
        }
    )
    model = stream.model(name, **options)
    interpreted, compiled = (
        Engine(model, compile=compile).process_batch(events).records for compile in (False, True)
    )
    assert compiled.equals(interpreted)
    assert_compiled_monitor_agrees(model, events.to_dicts()[300:500])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("normal", {"half_life": 5, "window": 5}, "half_life and window .* choose one"),
        ("normal", {"window": 5, "changepoints": True}, "window and changepoints"),
        ("normal", {"season": "1d", "changepoints": True}, "only with the model auto"),
        ("normal", {"season": "1d", "window": "1h"}, "longer than the season"),
        ("normal", {"window": 2.5}, "integer number"),
        ("normal", {"window": 1e9}, "up to 10,000,000"),
        ("normal", {"season": 1}, "from 2 to"),
        ("normal", {"season": "9999d"}, "up to 420d"),
        ("normal", {"changepoints": 0.5}, r"in \(1, 1e15\]"),
        ("normal", {"changepoints": "yes"}, "must be true"),
        ("auto", {"half_life": 5}, "auto already forgets"),
        ("auto", {"window": "1h"}, "omit window"),
    ],
)
def test_model_rejects_invalid_wrapper_combinations(name, options, message):
    with pytest.raises(stream.UsageError, match=message):
        stream.model(name, **options)
