"""This package beside conjugate-models, river and krcf, on the same work in the same run.

python -m benchmarks.ratios [update] [observe] [busy] [wrappers] [replay] [labels] [auto] [threads] [command]
    [startup] [memory] [--rows N]
"""

import argparse
import math
import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import stream
from benchmarks.harness import best_times, duration, header, row
from stream.engine.engine import Engine
from stream.engine.options import Settings

COMMAND = [sys.executable, "-m", "stream", "replay", "--model", "normal", "--quiet"]
PRIOR = {"mu": 0, "kappa": 1, "alpha": 1, "beta": 1}
PEER_ROWS = 500_000
WRAPPED_MODELS = [
    ("normal", {"half_life": 100}),
    ("normal", {"window": 100}),
    ("normal", {"changepoints": True}),
    ("auto", {}),
]

RIVER_SCRIPT = """
import collections, csv, json, math, sys
from river import proba

models = collections.defaultdict(proba.Gaussian)
with open(sys.argv[1], newline="") as source, open(sys.argv[2], "w") as out:
    rows = csv.reader(source)
    next(rows)
    for key, text in rows:
        value, model = float(text), models[key]
        density, below = model(value), model.cdf(value)
        model.update(value)
        mean, sd, tail = model.mu, model.sigma, 2 * min(below, 1 - below)
        record = {
            "key": key, "value": value, "n": model.n_samples, "mean": mean, "sd": sd,
            "low": mean - 1.96 * sd, "high": mean + 1.96 * sd,
            "log_score": math.log(density) if density else None,
            "surprise": -math.log10(tail) if tail else None,
        }
        out.write(json.dumps(record) + "\\n")
"""


def generate_table(rows, keys, seed=0):
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, keys, rows)
    values = rng.normal(100.0 + codes % 50, 10.0).round(3)
    return pl.DataFrame({"key": "host-" + pl.Series(codes).cast(pl.String), "value": values})


def print_ratio(work, target, own_seconds, peer_seconds):
    row(work, duration(own_seconds), duration(peer_seconds), f"{peer_seconds / own_seconds:.3g}x", target)


def measure_update(rows):
    from conjugate.distributions import NormalInverseGamma
    from conjugate.models import normal
    from river import proba

    values, model = generate_table(50_000, 1)["value"].to_list(), stream.model("normal")

    def run_own():
        state = model.initial()
        for value in values:
            state = model.update(state, value)

    def run_peer():
        prior = NormalInverseGamma(mu=0.0, nu=1.0, alpha=1.0, beta=1.0)
        for value in values:
            prior = normal(x_total=value, x2_total=value * value, n=1, prior=prior)

    def run_mutable_peer():
        gaussian = proba.Gaussian()
        for value in values:
            gaussian.update(value)

    times = [seconds / len(values) for seconds in best_times(run_own, run_peer, run_mutable_peer, rounds=9)]
    print_ratio("`model.update` / conjugate-models", "4x", times[0], times[1])
    print_ratio("`model.update` / river's mutable update, which has no posterior", "none", times[0], times[2])


def load_compiled_code(model, **options):
    """A job does this by itself after a few seconds of work, which the figures for steady state leave out."""
    Engine(model, Settings.parse(**options), compile=True).jit.get_compiled_function()


def observe_events(monitor, keys, values):
    for key, value in zip(keys, values, strict=True):
        record = monitor.observe(value, key)
        _ = record.log_score, record.surprise, record.predictive.low, record.predictive.high


def compare_observe(work, target, get_monitor, key_count):
    from conjugate.distributions import NormalInverseGamma
    from conjugate.models import normal, normal_predictive

    keys, values = (column.to_list() for column in generate_table(20_000, key_count))

    def run_peer():
        prior = NormalInverseGamma(mu=0.0, nu=1.0, alpha=1.0, beta=1.0)
        for value in values[:300]:
            before = normal_predictive(distribution=prior).dist
            prior = normal(x_total=value, x2_total=value * value, n=1, prior=prior)
            _ = (
                before.logpdf(value),
                before.cdf(value),
                normal_predictive(distribution=prior).dist.interval(0.95),
            )

    times = best_times(lambda: observe_events(get_monitor(), keys, values), run_peer, rounds=5)
    print_ratio(
        f"{work}, reading score, surprise and interval / conjugate-models",
        target,
        times[0] / len(values),
        times[1] / 300,
    )


def measure_observe(rows):
    compare_observe("`Monitor.observe` in Python", "100x", lambda: stream.Monitor("normal", prior=PRIOR), 1)


def measure_busy(rows):
    monitor = stream.Monitor("normal", prior=PRIOR)
    load_compiled_code(monitor.model)
    compare_observe("A busy `Monitor.observe`, 1,000 keys", "300x", lambda: monitor, 1000)


def measure_wrappers(rows):
    values = generate_table(20_000, 1)["value"].to_list()
    for name, options in WRAPPED_MODELS:
        model = stream.model(name, **options)
        load_compiled_code(model)

        def run_update(model=model):
            state = model.initial()
            for value in values:
                state = model.update(state, value)

        def run_observe(model=model):
            monitor = stream.Monitor(model)
            for value in values:
                monitor.observe(value)

        times = best_times(run_update, run_observe)
        work = ", ".join([name, *(f"{option}={value}" for option, value in options.items())])
        print_ratio(f"`model.update`, {work} / `Monitor.observe`", "1x", *(t / len(values) for t in times))


def measure_replay(rows):
    from river import proba

    events, model = generate_table(rows, 1000), stream.model("normal")
    keys, values = (column.to_list() for column in events.head(PEER_ROWS))
    load_compiled_code(model)

    def run_peer():
        models = defaultdict(proba.Gaussian)
        for key, value in zip(keys, values, strict=True):
            gaussian = models[key]
            gaussian(value)
            gaussian.update(value)
            _ = gaussian.mu, gaussian.sigma

    def run_peer_with_cdf():
        models = defaultdict(proba.Gaussian)
        for key, value in zip(keys, values, strict=True):
            gaussian = models[key]
            _ = gaussian(value), gaussian.cdf(value)
            gaussian.update(value)
            _ = gaussian.mu, gaussian.sigma

    for work, target, fields, peer in (
        ("params and log score / a river loop", "12x", ["posterior.params", "log_score"], run_peer),
        ("full records / a river loop that adds the CDF", "4x", None, run_peer_with_cdf),
    ):
        times = best_times(partial(stream.replay, events, model, key="key", fields=fields), peer, rounds=4)
        print_ratio(f"`stream.replay`, 1,000 keys, {work}", target, times[0] / rows, times[1] / len(keys))


def measure_labels(rows):
    from river import proba

    model, row_count = stream.model("categorical"), rows // 5
    fields = "log_score,surprise,alert,reason"
    load_compiled_code(model, fields=fields)
    for label_count in (10, 1000):
        ranks = (np.random.default_rng(1).zipf(1.5, row_count) - 1) % label_count
        events = generate_table(row_count, 100).with_columns(
            value="/page/" + pl.Series(ranks).cast(pl.String)
        )
        keys, labels = (column.to_list() for column in events.head(PEER_ROWS))

        def run_peer(keys=keys, labels=labels):
            models = defaultdict(proba.Multinomial)
            for key, label in zip(keys, labels, strict=True):
                multinomial = models[key]
                probability = multinomial(label)
                multinomial.update(label)
                _ = math.log(probability) if probability else None

        run_own = partial(stream.replay, events, model, key="key", fields=fields)
        times = best_times(run_own, run_peer)
        work = f"`categorical`, {label_count:,} labels: score, surprise and alerts / river's score alone"
        print_ratio(work, "3x", times[0] / row_count, times[1] / len(keys))


def measure_auto(rows):
    from krcf import RandomCutForest

    model, steps = stream.model("auto"), np.arange(rows // 25)
    load_compiled_code(model)
    seasonal = pl.DataFrame(
        {
            "value": 50.0
            + 10.0 * np.sin(steps * np.pi / 144)
            + np.random.default_rng(0).normal(size=len(steps)),
            "time": 1.7e9 + 300.0 * steps,
        }
    )
    for work, events, threads in (
        ("one key", generate_table(len(steps), 1), 1),
        ("one key with a daily cycle", seasonal, 1),
        ("100 keys, two threads", generate_table(len(steps), 100), 2),
    ):
        values = events["value"].head(10_000).to_list()

        def run_peer(values=values):
            forest = RandomCutForest({"dimensions": 1, "shingle_size": 4, "num_trees": 30, "random_seed": 0})
            for value in values:
                forest.score([value])
                forest.update([value])

        columns = {name: name for name in events.columns}
        times = best_times(partial(stream.replay, events, model, threads=threads, **columns), run_peer)
        print_ratio(
            f"`auto`, full records, {work} / krcf", "10x", times[0] / len(steps), times[1] / len(values)
        )


def measure_threads(rows):
    events, model, records = generate_table(rows // 10, 1000), stream.model("auto"), {}
    load_compiled_code(model)

    def run(threads):
        records[threads] = stream.replay(events, model, key="key", threads=threads)

    times = best_times(partial(run, 2), partial(run, 1))
    if not records[1].equals(records[2]):
        raise AssertionError("the records depend on the number of threads")
    print_ratio("`auto`, 1,000 keys: two threads / one", "1.7x", *(t / events.height for t in times))


def run_process(*arguments):
    subprocess.run([str(argument) for argument in arguments], stdout=subprocess.DEVNULL, check=True)


def measure_command(rows):
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        generate_table(rows, 1000).write_csv(directory / "in.csv")

        def run_to_file(suffix):
            (directory / f"out.{suffix}").unlink(missing_ok=True)
            run_process(
                *COMMAND, directory / "in.csv", "--key", "key", "--output", directory / f"out.{suffix}"
            )

        parquet, lines = best_times(lambda: run_to_file("parquet"), lambda: run_to_file("jsonl"))
        (directory / "out.jsonl").unlink()
        (peer_seconds,) = best_times(
            lambda: run_process(sys.executable, "-c", RIVER_SCRIPT, directory / "in.csv", directory / "peer"),
            rounds=1,
        )
    print_ratio("The command, full records to Parquet / a river script", "12x", parquet, peer_seconds)
    print_ratio("The command, full records to JSON Lines / a river script", "6x", lines, peer_seconds)


def measure_startup(rows):
    small = Path(__file__).parent.parent / "replay_data" / "nile.csv"
    times = best_times(
        lambda: run_process(*COMMAND, small, "--value", "volume"),
        lambda: run_process(sys.executable, "-c", "import scipy.stats"),
        rounds=7,
    )
    print_ratio("The command on 100 rows / `import scipy.stats`", "1x", *times)


KEYS_SCRIPT = """
import sys, stream
monitor = stream.Monitor(stream.model("normal"))
for index in range(int(sys.argv[1])):
    monitor.observe(1.5, key=f"host-{index}")
"""


def measure_memory(rows):
    # A child's peak starts from its parent's, so a small intermediate process measures it.
    measure = (
        "import os, subprocess, sys; print(os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)[2].ru_maxrss)"
    )

    def measure_peak(*arguments):
        return 1024 * int(subprocess.check_output([sys.executable, "-c", measure, *map(str, arguments)]))

    small_peak, large_peak = (
        measure_peak(sys.executable, "-c", KEYS_SCRIPT, keys) for keys in (1000, 1_001_000)
    )
    row(
        "Memory for each of 1M keys, `Monitor`",
        f"{(large_peak - small_peak) / 1e6:.0f} B",
        "",
        "",
        "under 250 B",
    )
    with tempfile.TemporaryDirectory() as name:
        source, out = Path(name) / "in.csv", Path(name) / "out.parquet"

        def measure_replay_peak(keys, copies, *options):
            with source.open("wb") as file:
                for copy in range(copies):
                    generate_table(rows, keys, copy).write_csv(file, include_header=copy == 0)
            return measure_peak(*COMMAND, source, "--key", "key", "--output", out, *options)

        small_peak, large_peak = (measure_replay_peak(keys, 2, "--fields", "n") for keys in (1000, 1_000_000))
        row(
            "Memory for each of 1M keys, the command",
            f"{(large_peak - small_peak) / 1e6:.0f} B",
            "",
            "",
            "under 250 B",
        )
        base_peak, tenfold = (measure_replay_peak(1000, copies) / 1e6 for copies in (1, 10))
        row(
            f"Peak memory at {rows:,} rows, and at ten times that",
            f"{base_peak:.0f} MB, {tenfold:.0f} MB",
            "",
            "",
            "flat",
        )


PARTS = {
    part.__name__.removeprefix("measure_"): part
    for part in (
        measure_update,
        measure_observe,
        measure_busy,
        measure_wrappers,
        measure_replay,
        measure_labels,
        measure_auto,
        measure_threads,
        measure_command,
        measure_startup,
        measure_memory,
    )
}


def main(parts=(), rows=5_000_000):
    header("Work / peer", "Ours", "Peer", "Ratio", "Target")
    for name in parts or PARTS:
        PARTS[name](rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--rows", type=int, default=5_000_000)
    main(**vars(parser.parse_args()))
