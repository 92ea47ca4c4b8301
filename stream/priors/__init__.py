"""Priors from rules, from constraints, from what people know, and from other keys' data."""

from stream.priors.discrete_max_entropy import OutcomeProbabilities, maximum_entropy_over
from stream.priors.elicitation import from_interval, from_mean
from stream.priors.empirical import from_peers
from stream.priors.max_entropy import maximum_entropy
from stream.priors.objective import fisher_information, jeffreys, joint_jeffreys
from stream.priors.transforms import (
    IDENTITY,
    LOG,
    LOG_ODDS,
    RECIPROCAL,
    SQUARE_ROOT,
    Transform,
    TransformedDistribution,
    carry_over,
)

__all__ = [
    "IDENTITY",
    "LOG",
    "LOG_ODDS",
    "RECIPROCAL",
    "SQUARE_ROOT",
    "OutcomeProbabilities",
    "Transform",
    "TransformedDistribution",
    "carry_over",
    "fisher_information",
    "from_interval",
    "from_mean",
    "from_peers",
    "jeffreys",
    "joint_jeffreys",
    "maximum_entropy",
    "maximum_entropy_over",
]
