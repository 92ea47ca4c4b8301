import pytest

import stream
from stream.families.lognormal import LognormalModel
from stream.families.normal import Moments, NormalModel
from tests.families import properties


class IncorrectMergeModel(LognormalModel):
    """Forgets that two shards may have different means."""

    def merge(self, state, other):
        right = super().merge(state, other)
        return Moments(right.count, right.mean, state.squares + other.squares)


class OverconfidentModel(NormalModel):
    """Predicts a little too narrowly."""

    def predict(self, state, event):
        right = super().predict(state, event)
        return type(right)(right.df, right.loc, right.scale * 0.999)


def test_properties_detect_incorrect_family():
    prior = stream.model("normal", {"mu": 0, "kappa": 1, "alpha": 2, "beta": 1}).prior
    events = [{"value": x} for x in (1.0, 4.0, 2.0)]
    with pytest.raises(AssertionError):
        properties.assert_order_and_shard_invariant(IncorrectMergeModel(prior), events, events, 1)
    with pytest.raises(AssertionError):
        properties.assert_bayes_rule_holds(IncorrectMergeModel(prior), events)
    with pytest.raises(AssertionError):
        properties.assert_scores_sum_to_evidence(OverconfidentModel(prior), events)
