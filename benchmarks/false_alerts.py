"""`auto`'s false alerts on stationary streams: python -m benchmarks.false_alerts"""

import numpy as np

from benchmarks.harness import header, row
from tests.engine.alerts.streams import STATIONARY_GENERATORS, find_alerts, generate_stationary

SEEDS = range(100, 103)
"""Seeds that neither the tests nor the tuning use."""

EVENT_COUNTS = (100_000, 20_000)
STEP_SECONDS = {"5 minutes": 300, "1 hour": 3600}


def main():
    header(
        "Stream",
        *(f"Per 10,000 of the first {n:,}, {step} apart" for step in STEP_SECONDS for n in EVENT_COUNTS),
    )
    for name in STATIONARY_GENERATORS:
        rates = []
        for step in STEP_SECONDS.values():
            streams = (generate_stationary(name, max(EVENT_COUNTS), seed) for seed in SEEDS)
            indices = np.array([index for values in streams for index in find_alerts(values, step=step)])
            rates += [1e4 * (indices < count).sum() / count / len(SEEDS) for count in EVENT_COUNTS]
        row(name, *(f"{rate:.1f}" for rate in rates))


if __name__ == "__main__":
    main()
