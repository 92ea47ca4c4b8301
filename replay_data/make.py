"""Writes the files in this directory. It needs statsmodels, which ships the two real series."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from statsmodels.datasets import nile, sunspots

HERE = Path(__file__).parent


def births():
    """Children for each woman. Only the totals are real: 111 women with 217, and 44 with 66."""
    groups = {"no degree": [20, 19, 38, 20, 10, 2, 2], "degree": [11, 11, 13, 7, 2]}
    rows = [
        (name, children)
        for name, women in groups.items()
        for children, n in enumerate(women)
        for _ in range(n)
    ]
    order = np.random.default_rng(1990).permutation(len(rows))
    return pl.DataFrame(rows, schema=["education", "children"], orient="row")[order]


def service_log():
    """Three days of four hosts at five-minute steps, with a daily cycle and three planted incidents."""
    rng = np.random.default_rng(2024)
    steps = np.arange(3 * 288)
    times = [datetime(2024, 3, 4, tzinfo=UTC) + timedelta(minutes=5 * int(step)) for step in steps]
    load = 1.0 - 0.5 * np.cos(2 * np.pi * steps / 288)
    hosts = []
    for host, typical in {"web-1": 110.0, "web-2": 120.0, "web-3": 95.0, "api-1": 45.0}.items():
        latency = typical * (0.9 + 0.1 * load) * rng.lognormal(0.0, 0.06, len(steps))
        error_rate = np.full(len(steps), 0.003)
        if host == "web-2":
            latency[500] *= 4.0
        if host == "web-3":
            latency[650:] *= 1.5
        if host == "api-1":
            error_rate[720:756] = 0.04
        requests = rng.poisson(400 * load)
        columns = {
            "latency_ms": latency.round(1),
            "requests": requests,
            "errors": rng.binomial(requests, error_rate),
        }
        hosts.append(pl.DataFrame({"timestamp": times, "host": host, **columns}))
    return pl.concat(hosts).sort("timestamp", maintain_order=True)


def ab_test():
    """Visitors who convert at 5.0% under A and 6.5% under B."""
    rng = np.random.default_rng(7)
    variant = rng.choice(["A", "B"], 6000)
    return pl.DataFrame(
        {"variant": variant, "converted": rng.binomial(1, np.where(variant == "A", 0.05, 0.065))}
    )


def counting_runs():
    """A rare process, at 0.02 events an hour, watched in runs of unequal length."""
    rng = np.random.default_rng(11)
    hours = rng.uniform(2.0, 12.0, 20).round(1)
    return pl.DataFrame({"run": np.arange(1, 21), "live_hours": hours, "count": rng.poisson(0.02 * hours)})


def yearly(dataset, name):
    year, value = dataset.load_pandas().data.to_numpy().T
    return pl.DataFrame({"year": year.astype(int), name: value})


if __name__ == "__main__":
    tables = {
        "globe_tosses": pl.DataFrame({"toss": list("WLWWWLWLW")}),
        "births": births(),
        "nile": yearly(nile, "volume"),
        "sunspots": yearly(sunspots, "activity"),
        "service_log": service_log(),
        "ab_test": ab_test(),
        "counting_runs": counting_runs(),
    }
    for name, table in tables.items():
        table.write_csv(HERE / f"{name}.csv", datetime_format="%Y-%m-%dT%H:%M:%SZ")
