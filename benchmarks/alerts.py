"""Incident F1 and NAB score of `auto`'s alerts, beside a z-score rule and a random cut forest.

    python -m benchmarks.alerts DATA [--split validation|tuning|all] [--no-forest]

DATA holds incidents/microsoft and incidents/aiops, with one Parquet file per series (timestamp, value, label),
and nab, with windows.json and the CSV files that it names. Each peer gets the threshold that scores best on the
series being scored. `auto` runs with its defaults.
"""

import argparse
import json
import math
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
lazy from krcf import RandomCutForest

import stream
from benchmarks.harness import header, row

VALIDATION_PREFIXES = (
    *("app2-", "ingress-", "mongo-"),
    *("1c6d7a26", "54350a12", "7103fa0f", "ab216663", "e0747cad"),
    *(
        "ec2_network_in",
        "rds_cpu",
        "exchange-",
        "ambient_",
        "rogue_agent",
        "TravelTime",
        "occupancy",
        "speed",
    ),
)
"""The series that were set aside, by name, before the policy was designed."""

MERGE_GAP_ROWS, EARLY_TOLERANCE_ROWS, LATE_TOLERANCE_ROWS = 10, 2, 5
NAB_FALSE_ALERT_COST = 0.11

Z_SCORE_HALF_LIFE = 200
PEER_QUIET_ROWS = 24
"""A peer alerts on an exceedance only if this many rows before it had none."""


@dataclass
class Series:
    name: str
    table: pl.DataFrame
    windows: list
    """The first and last row of each incident."""

    @property
    def warmup_count(self):
        return min(int(0.15 * self.table.height), 750)


def load_incidents(directory):
    for path in sorted(directory.glob("*.parquet")):
        table = pl.read_parquet(path)
        rows = np.flatnonzero(table["label"].to_numpy())
        groups = np.split(rows, np.flatnonzero(np.diff(rows) > MERGE_GAP_ROWS) + 1)
        yield Series(path.stem, table, [(group[0], group[-1]) for group in groups if len(group)])


def load_nab(directory):
    for name, intervals in json.loads((directory / "windows.json").read_text()).items():
        table = pl.read_csv(directory / name, try_parse_dates=True, schema_overrides={"value": pl.Float64})
        masks = [table["timestamp"].is_between(*map(datetime.fromisoformat, ends)) for ends in intervals]
        yield Series(Path(name).stem, table, [(mask.arg_true()[0], mask.arg_true()[-1]) for mask in masks])


def count_incidents(series, alert_rows):
    """Return the F1 numerator, the number of incidents, the number detected, and the number of false alerts."""
    alert_rows = alert_rows[alert_rows >= series.warmup_count]
    masks = [
        (alert_rows >= first - EARLY_TOLERANCE_ROWS) & (alert_rows <= last + LATE_TOLERANCE_ROWS)
        for first, last in series.windows
        if first >= series.warmup_count
    ]
    detected_count = sum(mask.any() for mask in masks)
    return 2 * detected_count, len(masks), detected_count, len(alert_rows) - np.any(masks, axis=0).sum()


def compute_f1(counts):
    return counts[0] / counts[1:].sum()


def compute_nab_sigmoid(position):
    return -1.0 if position > 3 else 2 / (1 + math.exp(5 * position)) - 1


def count_nab_windows(series, alert_rows):
    """Return the standard profile's total, then the same three counts as `count_incidents`."""
    windows = [window for window in series.windows if window[1] >= series.warmup_count]
    rewards, penalties = {}, []
    for index in alert_rows[alert_rows >= series.warmup_count]:
        first, last = max((window for window in windows if window[0] <= index), default=(None, None))
        if first is None:
            penalties.append(-NAB_FALSE_ALERT_COST)
        elif index <= last:
            position = -(last - index + 1) / (last - first + 1)
            rewards.setdefault(first, compute_nab_sigmoid(position) / compute_nab_sigmoid(-1))
        else:
            penalties.append(NAB_FALSE_ALERT_COST * compute_nab_sigmoid((index - last) / (last - first)))
    total = sum(rewards.values()) + sum(penalties) - (len(windows) - len(rewards))
    return total, len(windows), len(rewards), len(penalties)


def compute_nab_score(counts):
    return 100 * (counts[0] + counts[1]) / (2 * counts[1])


def find_auto_alerts(series):
    records = stream.replay(series.table, "auto", value="value", time="timestamp", fields="alert")
    return records["alert"].arg_true().to_numpy().astype(int)


def compute_z_scores(series):
    """Return each value's distance from the exponentially weighted mean before it, in standard deviations."""
    values = series.table["value"].cast(pl.Float64)
    mean, sd = (
        statistic(half_life=Z_SCORE_HALF_LIFE).shift() for statistic in (values.ewm_mean, values.ewm_std)
    )
    return np.nan_to_num(((values - mean) / sd).abs().to_numpy(), posinf=1e9)


def compute_forest_scores(series):
    forest = RandomCutForest({"dimensions": 1, "shingle_size": 4, "num_trees": 30, "random_seed": 0})
    scores = []
    for value in series.table["value"].cast(pl.Float64):
        scores.append(forest.score([value]))
        forest.update([value])
    return np.array(scores)


def find_peer_alerts(scores, threshold):
    rows = np.flatnonzero(scores > threshold)
    return rows[np.diff(rows, prepend=-np.inf) > PEER_QUIET_ROWS]


def report_data_set(name, all_series, count_alerts, compute_score, peers):
    def pool_counts(alert_rows):
        return np.sum([count_alerts(*pair) for pair in zip(all_series, alert_rows, strict=True)], axis=0)

    results = {"auto": pool_counts(map(find_auto_alerts, all_series))}
    for peer_name, compute_peer_scores in peers.items():
        scores = list(map(compute_peer_scores, all_series))
        thresholds = np.quantile(np.concatenate(scores), 1 - np.geomspace(1e-5, 0.05, 60))
        candidates = (pool_counts(find_peer_alerts(x, threshold) for x in scores) for threshold in thresholds)
        results[peer_name] = max(candidates, key=compute_score)
    for detector, counts in results.items():
        found = f"{counts[2]:.0f} of {counts[1]:.0f}"
        row(name, len(all_series), detector, f"{compute_score(counts):.3g}", found, f"{counts[3]:.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", choices=["validation", "tuning", "all"], default="validation")
    parser.add_argument("--no-forest", action="store_true", help="omit the slow random cut forest")
    arguments = parser.parse_args()
    peers = {"z-score": compute_z_scores} | ({} if arguments.no_forest else {"krcf": compute_forest_scores})
    data_sets = {
        "Microsoft": (load_incidents(arguments.data / "incidents/microsoft"), count_incidents, compute_f1),
        "AIOps": (load_incidents(arguments.data / "incidents/aiops"), count_incidents, compute_f1),
        "NAB": (load_nab(arguments.data / "nab"), count_nab_windows, compute_nab_score),
    }
    header("Data set", "Series", "Detector", "Score", "Incidents found", "False alerts")
    for name, (all_series, count_alerts, compute_score) in data_sets.items():
        selected = [
            series
            for series in all_series
            if arguments.split
            in ("all", "validation" if series.name.startswith(VALIDATION_PREFIXES) else "tuning")
        ]
        report_data_set(name, selected, count_alerts, compute_score, peers)


if __name__ == "__main__":
    main()
