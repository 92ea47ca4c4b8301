from itertools import pairwise, product

import numpy as np
import pytest
from scipy import stats

import stream
from stream.core.errors import InvalidObservation, UsageError
from stream.core.event import Event
from stream.updaters.averaged import Averaged
from tests.engine.jit.lazy_compilation import compile_lazily


def make_fixed_model(mean):
    """Unit noise around a mean that no data can move."""
    return stream.model("normal-known-sd", sd=1.0, prior={"mu": mean, "sigma": 1e-9})


def test_averaged_log_evidence_sums_over_all_switching_paths():
    means, values, share = (0.0, 1.0, 3.0), [0.2, 2.9, 3.3, 0.8, -0.5], 0.2
    evidence = 0.0
    for path in product(means, repeat=len(values)):
        transition_probabilities = [share / 3 + (1 - share) * (a == b) for a, b in pairwise(path)]
        evidence += np.prod(transition_probabilities) / 3 * stats.norm.pdf(values, path).prod()
    monitor = stream.Monitor(Averaged(tuple(map(make_fixed_model, means)), share=share))
    records = [monitor.observe(value) for value in values]
    assert records[-1].log_evidence == pytest.approx(np.log(evidence))


def test_averaged_component_regains_lead_after_long_deficit():
    monitor = stream.Monitor(Averaged((make_fixed_model(0.0), make_fixed_model(2.0)), names=("low", "high")))
    leaders = [monitor.observe(value).leader for value in [0.0] * 2000 + [2.0] * 5]
    assert (leaders[1999], leaders[-1]) == ("low", "high")


def test_averaged_adaptation_learns_switching_frequency():
    model = Averaged((make_fixed_model(0.0), make_fixed_model(10.0)), adaptation_rate=0.01)
    values = 10.0 * (np.random.default_rng(0).random(3000) < 0.2)
    assert model.predictive(model.batch([*values, 0.0])).above(5.0) == pytest.approx(0.2, abs=0.06)


def test_averaged_publishes_heaviest_components():
    model = Averaged(
        tuple(make_fixed_model(float(mean)) for mean in range(0, 70, 10)), min_relative_weight=0.01
    )
    predictive = model.predictive(model.batch([45.0] * 3))
    assert predictive.params["components"] == 3
    assert predictive.mean == pytest.approx(45, abs=0.05)


def test_averaged_omits_improper_component():
    model = Averaged((stream.model("normal"), make_fixed_model(3.0)))
    assert model.predictive(model.initial()).mean == pytest.approx(3.0)
    improper_model = Averaged((stream.model("normal"), stream.model("lognormal")))
    assert not improper_model.predictive(improper_model.initial()).proper


def test_averaged_accepts_auto_beside_model_of_measurements():
    monitor = stream.Monitor(Averaged((make_fixed_model(0.0), stream.model("auto")), names=("fixed", "auto")))
    assert list(monitor.run(np.random.default_rng(0).normal(5, 1, 30)))[-1].leader == "auto"


def test_averaged_rejects_value_that_any_component_rejects():
    model = Averaged((stream.model("normal"), stream.model("lognormal")))
    with pytest.raises(InvalidObservation, match="positive"):
        model.update(model.initial(), -1.0)


@pytest.mark.parametrize(
    ("model_names", "options"),
    [
        (["normal"], {}),
        (["normal", "categorical"], {}),
        (["normal", "poisson"], {}),
        (["normal", "normal"], {"share": 0.0}),
        (["normal", "normal"], {"names": ("one",)}),
    ],
)
def test_averaged_rejects_invalid_arguments(model_names, options):
    with pytest.raises(UsageError):
        Averaged(tuple(map(stream.model, model_names)), **options)


def sum_log_scores(model, state, values):
    model.initialize_state(state)
    total = 0.0
    for index in range(len(values)):
        if index > 3:
            total += model.get_predictive(state, Event(values[index])).log_density(values[index])
        model.update_state(state, Event(values[index]))
    return total


def test_averaged_compiles_components_of_different_classes():
    model = Averaged((stream.model("normal"), stream.model("lognormal")))
    values = np.random.default_rng(0).lognormal(size=50)
    interpreted = sum_log_scores(model, np.zeros(model.state_size).data, values.tolist())
    assert compile_lazily(sum_log_scores)(model, np.zeros(model.state_size), values) == interpreted
