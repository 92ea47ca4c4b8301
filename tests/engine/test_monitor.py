import asyncio
import copy
import json
import math
import pickle
import sys
import threading
from datetime import UTC, datetime

import numpy as np
import pytest
from scipy import stats

import stream
from stream.distributions import Normal
from tests.support import force_compiled

FLAT = stream.model("bernoulli", prior="flat")


def test_record_agrees_with_scipy():
    values = [3.0, 5.5, 4.0, 9.0, 2.5]
    monitor = stream.Monitor(stream.model("normal"), level=0.9)
    *earlier, record = monitor.run(values)
    before = stats.t(3, np.mean(values[:4]), np.std(values[:4], ddof=1) * math.sqrt(1 + 1 / 4))
    mean = stats.t(4, np.mean(values), stats.sem(values))
    after = stats.t(4, np.mean(values), np.std(values, ddof=1) * math.sqrt(1 + 1 / 5))
    assert (record.n, record.value) == (5, 2.5)
    assert record.log_score == pytest.approx(before.logpdf(2.5))
    assert record.surprise == pytest.approx(-math.log10(2 * before.cdf(2.5)))
    assert record.log_evidence == pytest.approx(sum(r.log_score for r in [*earlier[2:], record]))
    for summary, reference in ((record.posterior, mean), (record.predictive, after)):
        assert (summary.mean, summary.sd, summary.low, summary.high) == pytest.approx(
            (*reference.stats("m").flat, reference.std(), *reference.interval(0.9))
        )
    assert record.posterior.cdf(4.0) == pytest.approx(mean.cdf(4.0))


def test_record_is_unaffected_by_later_events():
    monitor = stream.Monitor(stream.model("normal", window=3))
    records = list(monitor.run([1.0, 2.0, 6.0, 50.0, 70.0]))
    assert records[2].posterior.mean == pytest.approx(3)


def test_monitor_converts_keys_to_text_and_keeps_them_separate():
    monitor = stream.Monitor(FLAT)
    assert [monitor.observe(1, key=key).n for key in ("007", 7, "7", None, "None")] == [1, 1, 2, 1, 1]
    assert monitor.keys() == ["007", "7", None, "None"]
    assert monitor.posterior(7).params == {"alpha": 3, "beta": 1}
    assert monitor.forget("7")
    assert monitor.observe(0, key="7").posterior.params == {"alpha": 1, "beta": 2}


def test_monitor_never_reuses_a_stale_predictive_across_keys_and_covariates():
    model = stream.model("poisson", prior={"shape": 1, "rate": 1})
    monitor, states = stream.Monitor(model), {}
    rng = np.random.default_rng(0)
    for _ in range(300):
        key, value = str(rng.choice(list("aaaab"))) + "x" * (rng.random() < 0.1), int(rng.poisson(3))
        details = {"exposure": 2.0} if rng.random() < 0.2 else {}
        state = states.get(key, model.initial())
        assert monitor.observe(value, key, **details).log_score == model.predictive(
            state, **details
        ).log_density(float(value))
        states[key] = model.update(state, value, **details)
        if rng.random() < 0.05:
            monitor.forget(key)
            del states[key]


def test_to_dict_contains_only_the_selected_fields():
    monitor = stream.Monitor(
        FLAT, fields="n,posterior.params.alpha,posterior.median,prob_above,info_gain", threshold=0.5
    )
    assert monitor.observe("yes").to_dict() == {
        "n": 1,
        "posterior": {"params": {"alpha": 2}, "median": pytest.approx(math.sqrt(0.5))},
        "prob_above": pytest.approx(0.75),
        "info_gain": pytest.approx(math.log(2) - 0.5),
    }
    with pytest.raises(stream.UsageError, match=r"unknown field 'posterior\.meen'"):
        stream.Monitor(FLAT, fields=["posterior.meen"])


@pytest.mark.parametrize(
    "time",
    [
        "2024-03-01T12:00:00Z",
        "2024-03-01 13:00+01:00",
        1709294400,
        1709294400_000,
        np.datetime64("2024-03-01T12"),
    ],
)
def test_observe_accepts_each_timestamp_format(time):
    record = stream.Monitor(FLAT).observe(1, time=time)
    assert record.time == datetime(2024, 3, 1, 12, tzinfo=UTC)
    assert json.loads(json.dumps(record.to_dict(), allow_nan=False))["time"] == "2024-03-01T12:00:00+00:00"


def test_subscriber_error_is_logged_and_isolated(caplog):
    monitor, received = stream.Monitor(FLAT), []
    failing = monitor.subscribe(lambda record: 1 / 0)
    unsubscribe = monitor.subscribe(received.append)
    first = monitor.observe(1)
    unsubscribe()
    assert monitor.observe(1).n == 2
    assert received == [first]
    assert failing.failures == 2
    assert "ZeroDivisionError" in caplog.text


def test_subscriber_may_call_observe_and_order_is_preserved():
    monitor, received = stream.Monitor(FLAT), []
    monitor.subscribe(lambda record: record.n == 1 and monitor.observe(0))
    monitor.subscribe(lambda record: received.append(record.n))
    monitor.observe(1)
    assert received == [1, 2]


def test_monitor_loses_no_event_across_threads():
    monitor, received = stream.Monitor(FLAT), []
    monitor.subscribe(lambda record: record.key is None and received.append(record.n))

    def observe_many(name):
        for index in range(500):
            monitor.observe(1)
            monitor.observe(0, key=f"{name}-{index}")

    threads, interval = (
        [threading.Thread(target=observe_many, args=(name,)) for name in range(4)],
        sys.getswitchinterval(),
    )
    sys.setswitchinterval(1e-6)
    try:
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    finally:
        sys.setswitchinterval(interval)
    assert received == list(range(1, 2001))
    assert monitor.posterior().alpha == monitor.counts.keys == 2001


def test_arun_accepts_an_async_iterable():
    async def events():
        yield 1
        yield {"value": 0, "weight": 2}

    async def get_last_record():
        return [record async for record in stream.Monitor(FLAT).arun(events())][-1]

    assert asyncio.run(get_last_record()).posterior.params == {"alpha": 2, "beta": 3}


def test_observe_rejects_a_covariate_that_the_model_does_not_use():
    with pytest.raises(stream.InvalidObservation, match="does not use exposure"):
        stream.Monitor(stream.model("normal")).observe(1.0, exposure=2)


def test_monitor_accepts_numpy_scalars_and_a_model_name():
    prior = {"alpha": np.int64(1), "beta": np.float32(2)}
    monitor = stream.Monitor("binomial", prior=prior, window=np.timedelta64(1, "h"))
    record = monitor.observe(np.array(3), key=("a", True), trials=np.int8(5), time=0)
    assert (record.key, record.posterior.params) == ("a/true", {"alpha": 4, "beta": 4})
    assert monitor.state("a/true") == monitor.model.batch([3], trials=[5], time=0)
    assert stream.replay([3], "binomial", prior=prior, trials=5)["posterior"][0] == record.posterior.to_dict()


def test_records_of_vectors_compare_equal():
    first, second = (stream.Monitor("multinomial").observe([1, 2]) for _ in range(2))
    assert first == second


def test_load_continues_a_saved_monitor(tmp_path):
    monitor = stream.Monitor(stream.model("gamma", shape=2, half_life=10))
    list(monitor.run([1.0, 2.0, 3.0]))
    stream.save(monitor, tmp_path / "state")
    assert stream.load(tmp_path / "state").observe(4.0).to_dict() == monitor.observe(4.0).to_dict()
    with pytest.raises(stream.StateError, match="another model"):
        stream.load(tmp_path / "state", stream.model("gamma", shape=3, half_life=10))


@pytest.mark.parametrize("options", [{"window": 7}, {"half_life": 3}, {"changepoints": True}])
def test_monitor_state_equals_the_result_of_batch(options):
    model, values = stream.model("normal", **options), np.random.default_rng(0).normal(size=40).tolist()
    monitor = stream.Monitor(model)
    list(monitor.run(values))
    assert {monitor.state()} == {model.batch(values)}


class LastValue:
    """A user's own updater, whose state is a bare float."""

    def initial(self):
        return 0.0

    def update(self, state, value, **details):
        if abs(value - state) > 100:
            raise stream.InvalidObservation("too far from the previous value")
        return value

    def posterior(self, state):
        return Normal(state, 1.0)

    def predictive(self, state, **details):
        return Normal(state, 2.0)

    def encode(self, state):
        return state

    decode = encode


def test_custom_updater_runs_in_monitor_replay_and_load(tmp_path):
    values = [1.0, 3.0, 500.0, 2.0]
    monitor = stream.Monitor(LastValue())
    records = list(monitor.run(values[:2]))
    with pytest.raises(stream.InvalidObservation):
        monitor.observe(500.0)
    records.append(monitor.observe(2.0))
    assert records[-1].log_score == pytest.approx(stats.norm(3, 2).logpdf(2))
    table = stream.replay(values, LastValue(), skip_bad=True, state=tmp_path / "state")
    assert table.to_dicts() == [record.to_dict() for record in records]
    assert stream.load(tmp_path / "state", LastValue()).state() == 2.0
    with pytest.raises(stream.InvalidObservation, match=r"row 3.*too far"):
        stream.replay(values, LastValue())


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize(
    ("model", "options", "values"),
    [
        ("auto", {}, [3.0, 4.0, 9.0]),
        ("normal", {"window": 5, "rules": "above 4", "silence": "3s", "expire": "9s"}, [3.0, 4.0, 9.0]),
        ("categorical", {}, ["a", "b", "a"]),
        ("multinomial", {}, [[1, 2], [0, 3], [4, 1]]),
        (LastValue(), {}, [3.0, 4.0, 9.0]),
    ],
)
def test_monitor_copy_continues_independently(duplicate, model, options, values):
    events = [{"value": values[i % 3], "key": "abbbc"[i % 5], "time": float(i)} for i in range(40)]
    original, received = stream.Monitor(model, **options), []
    list(original.run(events[:20]))
    original.subscribe(received.append)
    copied = duplicate(original)

    copied_records = list(copied.run(events[20:]))
    assert (original.counts.events, received) == (20, [])
    assert copied_records == list(original.run(events[20:]))
    assert copied.counts == original.counts
    assert duplicate(copied_records[-1]).to_dict() == copied_records[-1].to_dict()


def test_compiled_monitor_and_its_records_can_be_pickled():
    monitor = stream.Monitor(FLAT)
    force_compiled(monitor)
    record = [monitor.observe(1.0) for _ in range(3)][-1]
    copied, copied_record = pickle.loads(pickle.dumps((monitor, record)))
    assert copied_record == record
    assert copied.observe(0.0).posterior.params == {"alpha": 4, "beta": 2}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"half_lfe": 3}, "unknown option 'half_lfe'; did you mean half_life"),
        ({"bucket": "1m"}, "bucket applies to tables"),
        ({"expire": "1m", "silence": "5m"}, r"expire \(60s\) must be at least silence \(300s\)"),
        ({"silence": 5}, "silence must be a duration .* got 5"),
        ({"max_keys": 0}, "max_keys must be a positive integer, got 0"),
    ],
)
def test_monitor_error_names_the_invalid_option(options, message):
    with pytest.raises(stream.UsageError, match=message):
        stream.Monitor("normal", **options)
