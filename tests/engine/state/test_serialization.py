import pytest

import stream
from stream.core.schema import StateSchema
from stream.distributions import Gamma, Lomax
from stream.updaters.averaged import Averaged


class CountFirst(stream.Frozen):
    count: float = 0.0
    total: float = 0.0


class TotalFirst(stream.Frozen):
    total: float = 0.0
    count: float = 0.0


class RenamedTotal(stream.Frozen):
    count: float = 0.0
    sum: float = 0.0


class Waits(stream.Family):
    """A user's family for exponential waiting times."""

    name = "waits"
    traits = stream.Traits("a positive wait")
    summary = CountFirst
    priors = {"jeffreys": Gamma(0.0, 0.0)}  # noqa: RUF012
    prior: Gamma = Gamma(1.0, 1.0)

    def accepts(self, event):
        return event.value > 0.0

    def summarise(self, event):
        return self.summary(count=1.0, total=event.value)

    def merge(self, state, other):
        return self.summary(count=state.count + other.count, total=state.total + other.total)

    def scale(self, state, factor):
        return self.summary(count=state.count * factor, total=state.total * factor)

    def posterior(self, state):
        return Gamma(self.prior.shape + state.count, self.prior.rate + state.total)

    def predict(self, state, event):
        posterior = self.posterior(state)
        return Lomax(posterior.shape, posterior.rate)


class ReorderedWaits(Waits):
    summary = TotalFirst


class RenamedWaits(Waits):
    summary = RenamedTotal


MODEL_BUILDERS = {
    "plain": lambda family: family,
    "half_life": lambda family: stream.model(family, half_life=3),
    "season": lambda family: stream.model(family, season=3, half_life=5),
    "changepoints": lambda family: stream.model(family, changepoints=True),
    "averaged": lambda family: Averaged((family, stream.model(family, half_life=2)), names=("all", "recent")),
}


def save_events(model, path):
    monitor = stream.Monitor(model)
    for index, value in enumerate([2.0, 5.0, 7.0, 1.0, 9.0, 3.0, 8.0, 4.0]):
        monitor.observe(value, key="ab"[index % 2])
    stream.save(monitor, path)
    return monitor


@pytest.mark.parametrize("name", MODEL_BUILDERS)
def test_load_maps_reordered_summary_fields_by_name(name, tmp_path):
    original = save_events(MODEL_BUILDERS[name](Waits()), tmp_path / "state")
    loaded = stream.load(tmp_path / "state", MODEL_BUILDERS[name](ReorderedWaits()))
    for key in "abab":
        assert loaded.observe(6.0, key=key).to_dict() == original.observe(6.0, key=key).to_dict()


def test_load_rejects_reordered_summary_fields_in_window(tmp_path):
    save_events(stream.model(Waits(), window=3), tmp_path / "state")
    with pytest.raises(
        stream.StateError, match=r"total\.count, total\.total.* now has .*total\.total, total\.count"
    ):
        stream.load(tmp_path / "state", stream.model(ReorderedWaits(), window=3))


def test_load_rejects_renamed_summary_field(tmp_path):
    save_events(Waits(), tmp_path / "state")
    with pytest.raises(
        stream.StateError, match="has the blocks count, total, but the model now has count, sum"
    ):
        stream.load(tmp_path / "state", RenamedWaits())


@pytest.mark.parametrize(
    "options", [{}, {"half_life": 3}, {"window": 3}, {"season": 4}, {"changepoints": True}]
)
@pytest.mark.parametrize("name", ["normal", "categorical"])
def test_state_schema_has_the_state_size(name, options):
    model = stream.model(name, **options)
    assert StateSchema.decode(model.state_schema.encode()).size == model.state_size
