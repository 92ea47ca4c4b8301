"""The error rate and the power of stopping an experiment on its e-value.

python -m benchmarks.stopping [RUNS]
"""

import sys

import numpy as np

import stream
from benchmarks.harness import header, row
from stream.decisions.e_values import compute_e_value

MAX_EVENT_COUNT = 20_000
GENERATORS = {
    "bernoulli": lambda rng, shift, size: (rng.random(size) < 0.1 + 0.3 * shift).astype(float),
    "poisson": lambda rng, shift, size: rng.poisson(4 + 2 * shift, size).astype(float),
    "normal": lambda rng, shift, size: rng.normal(shift, 1, size),
}
"""Each draws from an arm whose mean is `shift` standard deviations up."""


def count_events_to_stop(name, shift, rng):
    """The events in each arm when the e-value reaches 20, or infinity. It is read whenever they grow by 2%."""
    model = stream.model(name)
    states, event_count = [model.initial()] * 2, 0
    while event_count < MAX_EVENT_COUNT:
        batch_size = 1 + event_count // 50
        batch_states = [model.batch(GENERATORS[name](rng, arm * shift, batch_size)) for arm in (0, 1)]
        states, event_count = (
            list(map(model.merge, states, batch_states, strict=True)),
            event_count + batch_size,
        )
        if (compute_e_value(model, states) or 0.0) >= 20.0:
            return event_count
    return np.inf


def main(run_count=200):
    rng, shift = np.random.default_rng(0), 0.15
    header("Model", f"False alarms in {run_count} runs", f"Median events an arm to find {shift} sd")
    for name in GENERATORS:
        false_alarm_count = sum(count_events_to_stop(name, 0.0, rng) < np.inf for _ in range(run_count))
        row(
            name,
            false_alarm_count,
            int(np.median([count_events_to_stop(name, shift, rng) for _ in range(run_count)])),
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
