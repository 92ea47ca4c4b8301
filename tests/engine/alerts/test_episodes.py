import numpy as np
import polars as pl
import pytest

import stream
from stream.core.errors import UsageError
from stream.distributions import Normal
from stream.engine.alerts.reasons import split_reasons
from tests.engine.alerts.streams import (
    ALERT_FIELDS,
    MONDAY,
    find_alerts,
    generate_noise,
    get_texts,
    replay_values,
)
from tests.support import assert_compiled_monitor_agrees

with_both_policies = pytest.mark.parametrize("model", ["auto", "normal"])


class LocalLevel:
    def initial(self):
        return Normal(100.0, 10.0)

    def update(self, state, value, **details):
        return Normal(state.mu + 0.2 * (value - state.mu), 0.4)

    def posterior(self, state):
        return state

    def predictive(self, state, **details):
        return Normal(state.mu, (state.variance + 1) ** 0.5)


def generate_segments(*segments):
    """Unit noise around each (level, count)."""
    levels = np.repeat(*zip(*segments, strict=True))
    return levels + generate_noise(len(levels))


def get_transitions(values, model, **options):
    records = replay_values(values, model, **options).filter(
        pl.col("alert") | pl.col("resolved").is_not_null()
    )
    return records.select("index", "reason", "severity", "resolved").rows()


@pytest.mark.parametrize(
    "model",
    [
        stream.model("normal"),
        stream.model("normal", half_life=20),
        stream.model("normal", window=50),
        stream.model("normal", changepoints=True),
        stream.model("lognormal"),
        stream.model("normal-known-sd", sd=1),
        LocalLevel(),
    ],
    ids=lambda model: "LocalLevel" if isinstance(model, LocalLevel) else repr(model),
)
def test_episode_fires_until_recovery_although_model_learns_incident(model):
    records = replay_values(generate_segments((100, 200), (150, 150), (100, 100), (150, 20)), model)
    [(end, reason)] = get_texts(records, "resolved").items()
    assert get_texts(records, "reason") == {200: "spike", 450: "spike"}
    assert (350 < end < 360, reason) == (True, "spike")
    assert records["firing"].arg_true().to_list() == [*range(200, end), *range(450, 470)]


def test_episode_follows_slots_of_season():
    values = generate_segments((0, 500), (30, 50), (0, 50)) + np.tile([100, 200], 300)
    [opening, closing] = get_transitions(values, stream.model("normal", season=2))
    assert (opening[:2], closing[0] < 560) == ((500, "spike"), True)


def test_episode_baseline_allows_for_trials():
    rng = np.random.default_rng(0)
    trials = rng.integers(200, 5000, 500)
    errors = rng.binomial(trials, np.repeat([0.01, 0.2, 0.01], [200, 200, 100]))
    [opening, closing] = get_transitions(errors, stream.model("binomial", half_life=20), trials=trials)
    assert (opening[:2], 400 < closing[0] < 410) == ((200, "spike"), True)


@with_both_policies
def test_episode_escalates_when_much_worse(model):
    values = generate_segments((100, 600), (108, 20), (110, 20), (200, 20))
    assert get_transitions(values, model) == [
        (600, "spike", "warning", None),
        (640, "spike", "critical", None),
    ]


@with_both_policies
def test_episode_reversal_resolves_previous_reason(model):
    values = generate_segments((100, 600), (92, 10), (200, 10))
    assert get_transitions(values, model) == [
        (600, "drop", "warning", None),
        (610, "spike", "critical", "drop"),
    ]


@with_both_policies
@pytest.mark.parametrize(
    ("options", "duration"),
    [
        ({"step": 900}, 96),
        ({"step": 3600}, 48),
        ({"step": 86400}, 14),
        ({"accept_after": 40}, 40),
        ({"step": 60, "accept_after": "1h"}, 60),
    ],
)
def test_episode_is_accepted_as_new_normal(model, options, duration):
    values = generate_segments((100, 300), (150, 300), (200, 5))
    transitions = [
        (index, reason, resolved) for index, reason, _, resolved in get_transitions(values, model, **options)
    ]
    assert transitions == [
        (300, "spike", None),
        (300 + duration, None, "spike (new normal)"),
        (600, "spike", None),
    ]


@with_both_policies
@pytest.mark.parametrize(("direction", "expected"), [("up", {400: "spike"}), ("down", {200: "drop"})])
def test_direction_excludes_other_anomalies_and_their_recovery(model, direction, expected):
    records = replay_values(
        generate_segments((100, 200), (50, 100), (100, 100), (150, 50), (100, 50)), model, direction=direction
    )
    assert get_texts(records, "reason") == expected
    assert list(get_texts(records, "resolved").values()) == list(expected.values())
    assert records["firing"].arg_true()[0] == min(expected)


@with_both_policies
@pytest.mark.parametrize("min_deviation", [20, "20", "20%"])
def test_min_deviation_excludes_small_departures_until_they_grow(model, min_deviation):
    values = generate_segments((100, 200), (112, 30), (100, 100), (112, 30), (126, 30))
    assert find_alerts(values, model, min_deviation=min_deviation) == {360: "spike"}


@with_both_policies
def test_anomaly_score_exceeds_one_only_on_anomalies(model):
    values = generate_segments((100, 300), (110, 1), (100, 100), (200, 1))
    scores = replay_values(values, model, fields="anomaly_score")["anomaly_score"]
    rescaled = replay_values(values * 1e6, model, fields="anomaly_score")["anomaly_score"]
    assert (scores > 1).arg_true().to_list() == [300, 401]
    assert 0 <= scores.min() < scores[300] < scores[401]
    assert rescaled[20:].to_list() == pytest.approx(scores[20:].to_list(), rel=1e-6)


def test_zero_alert_rate_leaves_only_rules():
    values = generate_segments((100, 100), (500, 1), (100, 50), (2000, 20))
    assert list(find_alerts(values, "normal", alert_rate=0, rules="above 150").values()) == ["above 150"]


@pytest.mark.parametrize("model", ["auto", stream.model("normal", changepoints=True)], ids=repr)
def test_mute_neither_alerts_nor_learns(model):
    values = generate_segments((100, 240), (900, 48), (100, 24), (900, 1))
    options = {"step": 3600, "mute": "2023-11-30/2023-12-01", "rules": "p90 above 500"}
    records = replay_values(values, model, fields=f"{ALERT_FIELDS},n,posterior.mean", **options)
    assert get_texts(records, "reason") == {312: "spike"}
    assert records["n"].to_list() == list(range(1, 314))
    assert records["posterior"].struct["mean"][240:312].to_list() == pytest.approx([100] * 72, abs=2)


def test_mute_is_read_in_timezone():
    monitor = stream.Monitor("poisson", mute="2026-12-24/2026-12-24", timezone="Asia/Tokyo")
    times = ["2026-12-23T14:59Z", "2026-12-23T15:00Z", "2026-12-24T14:59Z", "2026-12-24T15:00Z"]
    assert [monitor.observe(1, time=time).posterior.params["rate"] for time in times] == [1, 1, 1, 2]


@pytest.mark.parametrize(
    ("mute", "expected_times"), [(None, [400, 500]), ("350/450", [450, 500]), ("350/550", None)]
)
def test_silence_resolves_and_is_deferred_by_mute(mute, expected_times):
    events = [("a", time) for time in range(0, 700, 10)] + [
        ("b", time) for time in (0, 100, 200, 300, 500, 600)
    ]
    events = [
        {"key": key, "time": float(time), "value": 1} for key, time in sorted(events, key=lambda x: x[1])
    ]
    monitor, observed = stream.Monitor("poisson", silence="100s", mute=mute), []
    monitor.subscribe(observed.append)
    list(monitor.run(events))
    table = stream.replay(
        pl.DataFrame(events), "poisson", key="key", time="time", value="value", silence="100s", mute=mute
    )
    names = "time", "reason", "severity", "resolved"
    for rows in (
        table.select(names).rows(),
        [tuple(getattr(record, name) for name in names) for record in observed],
    ):
        expected = (
            [(expected_times[0], "silent", "warning", None), (expected_times[1], None, None, "silent")]
            if expected_times
            else []
        )
        assert [row for row in rows if any(row[1:])] == expected


@pytest.mark.parametrize("model", ["auto", stream.model("normal", half_life=50)], ids=repr)
def test_episode_reasons_resolve_once_and_firing_agrees(model):
    rng = np.random.default_rng(0)
    values = 100 + rng.normal(size=2000) + np.repeat(rng.choice([0, 0, 0, 0, 3, -8, 30, 500], 50), 40)
    open_reasons, resolved_count = set(), 0
    for record in replay_values(values, model, accept_after=60).iter_rows(named=True):
        resolved = split_reasons(record["resolved"])
        assert open_reasons >= set(resolved)
        open_reasons = open_reasons.difference(resolved).union(split_reasons(record["reason"]))
        resolved_count += len(resolved)
        assert record["firing"] == bool(open_reasons) == (len(open_reasons) == 1)
        assert record["alert"] == (record["severity"] is not None) == (record["reason"] is not None)
    assert resolved_count > 5


def test_episodes_agree_between_execution_tiers():
    values = generate_segments((100, 300), (108, 10), (200, 40), (100, 40), (50, 5), (100, 20))
    events = [{"value": value, "time": MONDAY + 600 * index} for index, value in enumerate(values.tolist())]
    records = assert_compiled_monitor_agrees(stream.model("normal"), events, min_deviation=2)
    assert sum(record.alert for record in records) >= 3


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("normal", {"direction": "sideways"}, "direction must be up, down or both"),
        ("normal", {"min_deviation": -1}, "min_deviation must be a non-negative"),
        ("normal", {"mute": "2026-12-24"}, "mute must be two times"),
        ("normal", {"mute": "2026-12-24/2026-13-01"}, "mute must be two times"),
        ("normal", {"mute": "2026-12-27/2026-12-24"}, "mute must start before it ends"),
        ("normal", {"accept_after": "soon"}, "accept_after"),
        ("categorical", {"direction": "up"}, "require a model of single numbers"),
    ],
)
def test_alert_options_reject_invalid_values(model, options, message):
    with pytest.raises(UsageError, match=message):
        stream.Monitor(model, **options)
