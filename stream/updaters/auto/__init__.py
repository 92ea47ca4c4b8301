"""The default model: a Bayesian structural forecaster for any stream of numbers."""

from stream.updaters.auto.model import Auto, build_auto

__all__ = ["Auto", "build_auto"]
