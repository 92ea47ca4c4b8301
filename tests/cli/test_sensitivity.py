import json

import numpy as np
import polars as pl
import pytest
from pytest import approx

import stream
from stream.cli import main
from stream.distributions import Beta
from stream.families import NAMES
from stream.information import kl, total_variation
from tests.priors.family_fixtures import (
    SCALAR_FAMILY_NAMES,
    get_covariates,
    make_likelihood,
    make_model,
    sample_state,
)
from tests.support import REPLAY_DATA

GLOBE_ARGUMENTS = [REPLAY_DATA / "globe_tosses.csv", "--model", "bernoulli", "--success", "W"]


@pytest.fixture
def run_command(capsys):
    def invoke(*arguments, status=0):
        assert main(["sensitivity", *map(str, arguments)]) == status
        return capsys.readouterr()

    return invoke


def parse_records(result):
    return [json.loads(line) for line in result.out.splitlines()]


def test_sensitivity_command_compares_three_priors(run_command):
    records = parse_records(
        run_command(*GLOBE_ARGUMENTS, "--prior", "flat", "--prior", "alpha=2,beta=8", "--prior", "jeffreys")
    )
    assert [row["n"] for row in records] == [1, 2, 5, 9]
    last, low_posterior, high_posterior = records[-1], Beta(8.0, 11.0), Beta(6.5, 3.5)
    assert [each["mean"] for each in last["posteriors"].values()] == approx([7 / 11, 8 / 19, 0.65])
    assert last["gap"] == approx(0.65 - 8 / 19)
    assert (last["distance"], last["kl"]) == approx(
        (total_variation(low_posterior, high_posterior), kl(high_posterior, low_posterior))
    )


def test_sensitivity_command_defaults_and_report_intervals(run_command):
    assert list(parse_records(run_command(*GLOBE_ARGUMENTS))[0]["posteriors"]) == ["jeffreys", "flat"]
    assert [row["n"] for row in parse_records(run_command(*GLOBE_ARGUMENTS, "--every", "4"))] == [4, 8, 9]
    assert [row["n"] for row in parse_records(run_command(*GLOBE_ARGUMENTS, "--final"))] == [9]
    assert "mean: flat" in run_command(*GLOBE_ARGUMENTS, "--format", "table").out
    run_command(*GLOBE_ARGUMENTS, "--every", "0", status=2)
    run_command(*GLOBE_ARGUMENTS, "--prior", "flat", "--prior", "flat", status=2)
    run_command(GLOBE_ARGUMENTS[0], status=2)


def test_sensitivity_command_reports_bad_row_once(run_command, tmp_path):
    (tmp_path / "log.csv").write_text("value\n1\n7\n0\n")
    assert "line 3" in run_command(tmp_path / "log.csv", "--model", "bernoulli", status=1).err
    result = run_command(tmp_path / "log.csv", "--model", "bernoulli", "--skip-bad")
    assert [row["n"] for row in parse_records(result)] == [1, 2]
    assert result.err.count("line 3") == 1


def test_sensitivity_reports_each_key_and_supports_window():
    table = pl.DataFrame({"key": ["a", "b", "a"] * 100, "value": [1, 0, 0] * 100})
    priors = {"vague": "flat", "sure": {"alpha": 1, "beta": 9}}
    unwindowed = stream.sensitivity(table, "bernoulli", priors, key="key", every=50)
    assert unwindowed.select("key", "n").rows() == [
        ("a", 50),
        ("a", 100),
        ("a", 150),
        ("a", 200),
        ("b", 50),
        ("b", 100),
    ]
    assert unwindowed["distance"][:4].is_sorted(descending=True)
    windowed = stream.sensitivity(table, stream.model("bernoulli", window=10), priors, key="key", every=50)
    assert windowed["gap"][:4].to_list() == approx([0.5 - 0.3] * 4)


def test_sensitivity_distance_is_null_for_improper_posterior():
    table = stream.sensitivity([1.0, 2, 4, 8, 9], "normal", ["jeffreys", "flat"])
    assert table["distance"].is_null().to_list() == [True, True, False]


@pytest.mark.parametrize("name", NAMES)
def test_sensitivity_matches_divergences_for_every_family(name):
    rng, details = np.random.default_rng(0), {} if name == "multinomial" else get_covariates(name)
    priors = [make_model(name).posterior(sample_state(name, size, rng)) for size in (12, 20)]
    values = make_likelihood(name).sample(20, rng).tolist()
    table, columns = pl.DataFrame({"value": values}), details
    if "features" in details:
        table, columns = table.with_columns(x=1.0, y=2.0), {"features": "x,y"}
    last = stream.sensitivity(table, make_model(name), priors, **columns).row(-1, named=True)
    state = make_model(name).batch(values, **{key: [x] * 20 for key, x in details.items()})
    p, q = (make_model(name, prior).posterior(state) for prior in priors)
    assert last["kl"] == (approx(max(kl(p, q), kl(q, p))) if max(kl(p, q), kl(q, p)) < np.inf else None)
    assert last["distance"] == (approx(total_variation(p, q)) if name in SCALAR_FAMILY_NAMES else None)
