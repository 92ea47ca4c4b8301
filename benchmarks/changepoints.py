"""`normal` with changepoints beside fast-bocpd at 200 run lengths: speed and log score.

python -m benchmarks.changepoints
"""

import numpy as np
from fast_bocpd import BOCPD, ConstantHazard, GaussianNIG
from scipy import stats

import stream
from benchmarks.harness import best_times, duration, get_cpu_seconds, header, row
from benchmarks.ratios import load_compiled_code

MAX_RUN_LENGTH, EXPECTED_RUN_LENGTH = 200, 250
PRIOR = {"mu": 0.0, "kappa": 1.0, "alpha": 1.0, "beta": 1.0}
UNSCORED_EVENT_COUNT = 2
"""The default prior cannot score the first two values, so no column counts them."""


def create_peer():
    return BOCPD(GaussianNIG(*PRIOR.values()), ConstantHazard(EXPECTED_RUN_LENGTH), MAX_RUN_LENGTH)


def compute_peer_log_scores(values):
    """fast-bocpd publishes no score, so this weighs each run's predictive by its run-length posterior."""
    detector, prior = create_peer(), np.array([list(PRIOR.values())])
    runs, weights, scores = prior, np.ones(1), []
    for value in values:
        mu, kappa, alpha, beta = runs.T
        densities = stats.t.pdf(value, 2 * alpha, mu, np.sqrt(beta * (kappa + 1) / (alpha * kappa)))
        scores.append(np.log(weights @ densities / weights.sum()))
        step = (value - mu) / (kappa + 1)
        extended_runs = np.c_[mu + step, kappa + 1, alpha + 0.5, beta + kappa * step * (value - mu) / 2]
        runs = np.vstack([prior, extended_runs])[: MAX_RUN_LENGTH + 1]
        weights = detector.update(value)[0][: len(runs)]
    return np.array(scores)


def generate_level_shifts(count, mean_run_length, level_sd, seed=0):
    """Unit noise around a level that is redrawn, with sd `level_sd`, after `mean_run_length` events on average."""
    rng = np.random.default_rng(seed)
    regime = np.cumsum(rng.random(count) < 1 / mean_run_length)
    return rng.normal(0, level_sd, regime[-1] + 1)[regime] + rng.normal(size=count)


def main():
    default, matched = (
        stream.model("normal", prior, changepoints=EXPECTED_RUN_LENGTH) for prior in (None, PRIOR)
    )
    values = generate_level_shifts(300_000, EXPECTED_RUN_LENGTH, 3)
    jobs = {
        "fast-bocpd, batch_update": lambda: create_peer().batch_update(values),
        "log_score and changepoint": lambda: stream.replay(
            values, default, fields=["log_score", "changepoint"]
        ),
        "full records": lambda: stream.replay(values, default),
    }
    load_compiled_code(default)
    times = best_times(*jobs.values(), clock=get_cpu_seconds)
    header("Work", "Per event", "Speed-up")
    for name, seconds in zip(jobs, times, strict=True):
        row(name, duration(seconds / len(values)), f"{times[0] / seconds:.1f}x")

    header("Mean run", "Sd of levels", "fast-bocpd", "The same prior", "The default prior")
    for mean_run_length, level_sd in ((50, 3), (250, 1), (250, 3), (250, 10), (2000, 3)):
        values = generate_level_shifts(20_000, mean_run_length, level_sd)
        own_scores = (
            stream.replay(values, model, fields=["log_score"])["log_score"] for model in (matched, default)
        )
        row(
            mean_run_length,
            level_sd,
            *(
                f"{scores[UNSCORED_EVENT_COUNT:].mean():.4f}"
                for scores in (compute_peer_log_scores(values), *own_scores)
            ),
        )


if __name__ == "__main__":
    main()
