"""From a posterior to an estimate, an interval or a prediction, and from several arms to a decision."""

lazy from stream.decisions.confidence_sequences import ConfidenceInterval, Decision
lazy from stream.decisions.estimates import (
    decide,
    estimate,
    expected_loss,
    joint_mode,
    maximum_likelihood,
    sufficient_statistics,
)
lazy from stream.decisions.experiment import Experiment
lazy from stream.decisions.intervals import interval
lazy from stream.decisions.lift import Interval
lazy from stream.decisions.posterior_comparison import compare
lazy from stream.decisions.prediction import plug_in, simulate
lazy from stream.decisions.results import Arm, Comparison
lazy from stream.decisions.sample_ratio import SampleRatio, check_sample_ratio

__all__ = [
    "Arm",
    "Comparison",
    "ConfidenceInterval",
    "Decision",
    "Experiment",
    "Interval",
    "SampleRatio",
    "check_sample_ratio",
    "compare",
    "decide",
    "estimate",
    "expected_loss",
    "interval",
    "joint_mode",
    "maximum_likelihood",
    "plug_in",
    "simulate",
    "sufficient_statistics",
]
