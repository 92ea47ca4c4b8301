"""A simulated experiment that is read after every batch. Each batch adds the fraction `growth` to its events."""

from math import inf

import numpy as np

import stream
from stream.decisions.arm_analysis import ArmAnalysis
from stream.decisions.experiment import update_sample
from stream.decisions.options import parse_settings
from stream.decisions.samples import ArmData, EventColumns

# Each draws `size` values whose mean is multiplied by `scale`.
GENERATORS = {
    "flags, 10%": lambda rng, size, scale: 1.0 * (rng.random(size) < 0.1 * scale),
    "flags, 1%": lambda rng, size, scale: 1.0 * (rng.random(size) < 0.01 * scale),
    "normal": lambda rng, size, scale: rng.normal(scale, 1.0, size),
    "overdispersed counts": lambda rng, size, scale: 1.0 * rng.poisson(scale * rng.lognormal(0.0, 1.5, size)),
    "revenue": lambda rng, size, scale: (rng.random(size) < 0.02 * scale) * rng.lognormal(3.0, 1.5, size),
    "latency": lambda rng, size, scale: scale * rng.lognormal(4.0, 0.5, size),
}


def count_events_to_decide(rng, data, scales, shares, max_event_count, model=None, growth=0.05, **options):
    """Return the number of events in all arms at the first `better` or `worse`, or infinity."""
    (settings,) = parse_settings(**options)
    arms = {str(index): ArmData(state=model and model.initial()) for index in range(len(scales))}
    event_count = 0
    while event_count < max_event_count:
        batch_size = 2 + int(growth * event_count)
        event_count += batch_size
        sizes = rng.multinomial(batch_size, np.divide(shares, sum(shares)))
        for (key, arm), scale, size in zip(arms.items(), scales, sizes.tolist(), strict=True):
            values, covariates = GENERATORS[data](rng, size, scale), None
            if settings.covariates:  # correlated at 0.7 with normal values, and independent of the arm
                covariates = (0.7 * (values - scale) + rng.normal(0.0, 0.51**0.5, size))[:, None]
            sample = update_sample(arm.sample, EventColumns(values, covariates=covariates), model, settings)
            state = model and model.merge(arm.state, model.summarise_all(make_sample(values)))
            arms[key] = ArmData(arm.event_count + size, state, sample)
        if {"better", "worse"} & {*ArmAnalysis(model, arms, settings).decisions.values()}:
            return event_count
    return inf


def make_sample(values):
    absent = np.full(len(values), np.nan)
    return stream.Sample(values, np.ones(len(values)), absent, absent, absent, absent == 0.0, absent)
