"""A streaming Bayesian updater: the posterior and the next-point predictive after every event."""

from importlib import import_module
from typing import TYPE_CHECKING

lazy from stream import decisions, distributions, families, information, priors, report, updaters
lazy from stream.analysis.comparison import compare
lazy from stream.analysis.forecasting import get_forecast
lazy from stream.analysis.prior_files import empirical_prior
lazy from stream.analysis.sensitivity import sensitivity
lazy from stream.core.distribution import Distribution
lazy from stream.core.errors import (
    DataError,
    Improper,
    InvalidObservation,
    StateError,
    StreamError,
    UsageError,
)
lazy from stream.core.event import Event
lazy from stream.core.family import Family, Sample
lazy from stream.core.frozen import Frozen
lazy from stream.core.model import Traits
lazy from stream.core.updater import Updater
lazy from stream.decisions.experiment import Experiment
lazy from stream.engine.monitor import Monitor
lazy from stream.engine.records.record import Record
lazy from stream.io.replay import replay
lazy from stream.io.state_file import load, save
lazy from stream.report.plotting import plot
lazy from stream.updaters.factory import model

__version__ = "0.3.0"

# `spark` needs an optional dependency, so it is hidden from `import *`, `dir` and `help`.
if TYPE_CHECKING:
    from stream import spark as spark
else:

    def __getattr__(name):
        if name == "spark":
            return import_module("stream.spark")
        raise AttributeError(f"module 'stream' has no attribute {name!r}")


__all__ = [
    "DataError",
    "Distribution",
    "Event",
    "Experiment",
    "Family",
    "Frozen",
    "Improper",
    "InvalidObservation",
    "Monitor",
    "Record",
    "Sample",
    "StateError",
    "StreamError",
    "Traits",
    "Updater",
    "UsageError",
    "compare",
    "decisions",
    "distributions",
    "empirical_prior",
    "families",
    "get_forecast",
    "information",
    "load",
    "model",
    "plot",
    "priors",
    "replay",
    "report",
    "save",
    "sensitivity",
    "updaters",
]
