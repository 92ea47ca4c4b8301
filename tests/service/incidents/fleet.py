"""A simulated fleet in which one zone fails, then one host, and then everything."""

import numpy as np

ZONES = "abcde"
SERVICES = ("api", "cache", "search", "web")
STEP_SECONDS = 15
FAILURE_STEP_COUNT = 10


def make_labels(host_count):
    """Each host runs every service, so the fleet has four series for each host."""
    return [
        {"az": ZONES[host % len(ZONES)], "host": f"host-{host}", "service": service, "env": "prod"}
        for host in range(host_count)
        for service in SERVICES
    ]


def simulate_fleet(rng, host_count, warmup_step_count, gap_step_count, end_time):
    """Return the expected `common_labels` of the three incidents, and an iterator over each step's events."""
    labels = make_labels(host_count)
    expected = [{"az": str(rng.choice(list(ZONES)))}, {"host": f"host-{rng.integers(host_count)}"}, {}]
    levels, period = rng.uniform(80, 120, len(labels)), FAILURE_STEP_COUNT + gap_step_count
    step_count = warmup_step_count + len(expected) * period
    values = levels * (1 + 0.05 * rng.normal(size=(step_count, len(labels))))
    for index, selector in enumerate(expected):
        is_selected = np.array([selector.items() <= each.items() for each in labels])
        # The series of a failure begin up to two steps apart.
        delays, start = rng.integers(3, size=len(labels)), warmup_step_count + index * period
        for step in range(FAILURE_STEP_COUNT):
            values[start + step, is_selected & (delays <= step)] *= 2
    return expected, (
        [
            {"labels": each, "value": value, "time": end_time - STEP_SECONDS * (step_count - step)}
            for each, value in zip(labels, values[step].tolist(), strict=True)
        ]
        for step in range(step_count)
    )
