"""How often the service finds and attributes the three incidents of a simulated fleet of 1,000 series.

python -m benchmarks.incidents [MODEL] [SEED_COUNT] [FIRST_SEED]
"""

import sys
import tempfile
import time
from itertools import batched, chain
from pathlib import Path

import numpy as np

from tests.service.harness import ServiceProcess
from tests.service.incidents.fleet import simulate_fleet

HOST_COUNT, WARMUP_STEP_COUNT, GAP_STEP_COUNT = 250, 150, 40


def run_seed(model, seed):
    """Return the expected `common_labels` and the reported incidents, oldest first."""
    expected, steps = simulate_fleet(
        np.random.default_rng(seed), HOST_COUNT, WARMUP_STEP_COUNT, GAP_STEP_COUNT, time.time()
    )
    with tempfile.TemporaryDirectory() as directory, ServiceProcess(Path(directory)) as server:
        server.create_stream("latency", model=model)
        for batch in batched(steps, 5, strict=False):
            server.post_events("latency", list(chain.from_iterable(batch)))
        incidents = server.client.get("/incidents").raise_for_status().json()
    return expected, incidents[::-1]


def main(model="auto", seed_count="20", first_seed="40"):
    correct_count = 0
    for seed in range(int(first_seed), int(first_seed) + int(seed_count)):
        expected, incidents = run_seed(model, seed)
        is_correct = [incident["common_labels"] for incident in incidents] == expected
        reported = [
            (incident["severity"], incident["key_count"], incident["summary"]) for incident in incidents
        ]
        correct_count += is_correct
        print(
            f"seed {seed}: {'correct' if is_correct else f'expected {expected}, got {reported}'}",
            flush=True,
        )
    print(f"{correct_count} of {seed_count} seeds had exactly the three incidents, each attributed correctly")


if __name__ == "__main__":
    main(*sys.argv[1:])
