"""The one-step log score and 95% coverage of `auto` on each validation series of the alert benchmark.

    python -m benchmarks.log_scores DATA

It calls only `stream.replay`, so it also runs in a checkout of release 0.2.0, with a copy of `alerts.py`.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

import stream
from benchmarks.alerts import VALIDATION_PREFIXES, load_incidents, load_nab
from benchmarks.harness import header, row


def score_series(series, has_filled_gaps):
    """Return the mean log score and the coverage. `has_filled_gaps` leaves out rows in line with the two before."""
    events = series.table.select("timestamp", pl.col("value").cast(pl.Float64))
    records = stream.replay(events, value="value", time="timestamp", fields=["log_score", "forecast"])
    values, scores = events["value"].to_numpy(), records["log_score"].to_numpy()
    is_scored = np.isfinite(scores) & (np.arange(len(values)) >= series.warmup_count)
    if has_filled_gaps:
        is_scored[2:] &= np.abs(np.diff(values, 2)) > 1e-9
    low, high = (records["forecast"].struct.field(name).to_numpy() for name in ("low", "high"))
    return scores[is_scored].mean(), ((low <= values) & (values <= high))[is_scored].mean()


def main(directory):
    header("Data set", "Log score", "Coverage, mean", "Lowest", "Log score of each series")
    for name, all_series in (
        ("NAB", load_nab(directory / "nab")),
        ("Microsoft", load_incidents(directory / "incidents" / "microsoft")),
        ("AIOps", load_incidents(directory / "incidents" / "aiops")),
    ):
        selected = [series for series in all_series if series.name.startswith(VALIDATION_PREFIXES)]
        scores, coverages = np.array([score_series(series, name == "AIOps") for series in selected]).T
        each = " ".join(f"{score:.2f}" for score in scores)
        row(name, f"{scores.mean():.2f}", f"{coverages.mean():.1%}", f"{coverages.min():.1%}", each)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", type=Path, metavar="DATA")
    main(parser.parse_args().directory)
