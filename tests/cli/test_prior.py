import json

import pytest
from pytest import approx
from scipy import stats

import stream
from stream.cli import main
from stream.families import NAMES
from tests.families.cases import CASES
from tests.support import REPLAY_DATA

SERVICE_LOG = "service.csv"
ERROR_RATE_OPTIONS = ["--model", "binomial", "--value", "errors", "--trials", "requests", "--key", "host"]


@pytest.fixture
def run_command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / SERVICE_LOG).write_text(
        "\n".join((REPLAY_DATA / "service_log.csv").read_text().split("\n")[:60])
    )

    def invoke(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        result = capsys.readouterr()
        return result.err if status else result.out

    return invoke


def test_prior_command_prints_prior_predictive(run_command):
    arguments = ["prior", "--model", "binomial", "--prior", "between 1% and 5%, 90% sure", "--trials", "1000"]
    result = json.loads(run_command(*arguments, "--level", "90%"))
    assert (result["prior"]["low"], result["prior"]["high"]) == approx((0.01, 0.05))
    counts = stats.betabinom(1000, *result["prior"]["params"].values())
    assert (result["predictive"]["low"], result["predictive"]["high"]) == counts.interval(0.9)
    assert "next value, trials 1000" in run_command(*arguments, "--format", "table")


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("format", ["jsonl", "table", "csv"])
def test_prior_command_supports_every_family_and_format(run_command, name, format):
    arguments = ["prior", "--model", name, "--format", format]
    for option, given in {**CASES[name].constants, **CASES[name].details}.items():
        arguments += [f"--{option}", str(given).strip("[]")]
    assert ("improper" in run_command(*arguments)) != CASES[name].model(name).prior.proper
    means = {"categorical": "{a=.5,b=.5}", "multinomial": "[.5,.5]", "multivariate-normal": "[1,2],spread=1"}
    strength = "strength=9" if name in (*means, "regression") else "sd=.1"
    text = f"mean={means.get(name, '.5,spread=1' if name == 'regression' else '.5')},{strength}"
    if name == "hurdle-lognormal":  # a belief about the probability alone leaves the amounts improper
        text = "positives=1,zeros=9,mu=3,kappa=1,alpha=2,beta=2"
    assert ("next value" if format == "table" else "predictive") in run_command(*arguments, "--prior", text)


@pytest.mark.parametrize("saved", ["old.state", "old.jsonl", "old.csv", "old.parquet"])
def test_prior_option_loads_saved_posterior(run_command, saved):
    run_command(
        "replay",
        SERVICE_LOG,
        *ERROR_RATE_OPTIONS,
        "--state",
        "old.state",
        "--output",
        saved.replace(".state", ".csv"),
    )
    before = stream.load("old.state").posterior("web-2")
    assert (
        json.loads(run_command("prior", "--model", "bernoulli", "--prior", f"{saved}#web-2"))["prior"][
            "params"
        ]
        == before.params
    )
    assert "choose one" in run_command("prior", "--model", "bernoulli", "--prior", saved, status=2)
    assert "must be a gamma distribution" in run_command(
        "prior", "--model", "poisson", "--prior", f"{saved}#web-2", status=2
    )


@pytest.mark.parametrize("saved", ["old.state", "old.jsonl", "old.parquet"])
@pytest.mark.parametrize(
    "model",
    [
        ["categorical", "--value", "y"],
        ["regression", "--value", "y", "--features", "x"],
        ["normal", "--value", "y"],
    ],
)
def test_prior_option_continues_like_one_replay(run_command, tmp_path, saved, model):
    rows = ["1,2", "2,3", "3,7", "4,7", "5,12", "6,3"]
    for name, part in {"first": rows[:4], "second": rows[4:], "both": rows}.items():
        (tmp_path / name).write_text("\n".join(["x,y", *part]))
    run_command(
        "replay", "first", "--model", *model, "--state" if saved == "old.state" else "--output", saved
    )
    combined = json.loads(run_command("replay", "both", "--model", *model, "--final"))
    continued = json.loads(run_command("replay", "second", "--model", *model, "--prior", saved, "--final"))
    assert continued["log_score"] == approx(combined["log_score"])


def test_prior_option_reads_prior_command_output(run_command):
    run_command("prior", "--model", "poisson", "--prior", "mean=2,strength=3", "--output", "prior.jsonl")
    assert (
        json.loads(run_command("prior", "--model", "poisson", "--prior", "prior.jsonl"))["prior"]["mean"] == 2
    )


def test_prior_option_fits_empirical_prior_from_log_state_or_input(run_command):
    expected = stream.empirical_prior(
        SERVICE_LOG, "binomial", value="errors", trials="requests", key="host"
    ).params
    run_command("replay", SERVICE_LOG, *ERROR_RATE_OPTIONS, "--state", "old.state", "--final")
    for source in (SERVICE_LOG, "old.state"):
        assert (
            json.loads(run_command("prior", *ERROR_RATE_OPTIONS, "--prior", f"empirical:{source}"))["prior"][
                "params"
            ]
            == expected
        )
    first = json.loads(
        run_command("replay", SERVICE_LOG, *ERROR_RATE_OPTIONS, "--prior", "empirical").partition("\n")[0]
    )
    assert first["posterior"]["params"]["alpha"] == expected["alpha"] + first["value"]


def test_prior_command_errors_name_cause(run_command, tmp_path):
    assert "--model" in run_command("prior", status=2)
    assert "one family" in run_command("prior", "--model", "auto", status=2)
    assert "no file 'gone.state'" in run_command(
        "prior", "--model", "poisson", "--prior", "gone.state#a", status=2
    )
    assert "does not use exposure" in run_command("prior", "--model", "normal", "--exposure", "2", status=2)
    assert "file of past data" in run_command(
        "replay", "-", "--model", "poisson", "--prior", "empirical", status=2
    )
    assert "have no posterior.params" in run_command(
        "prior", "--model", "poisson", "--prior", SERVICE_LOG, status=1
    )
    for name in ("junk.jsonl", "junk.parquet"):
        (tmp_path / name).write_bytes(b"\xff not records")
        assert "neither a saved state nor records" in run_command(
            "prior", "--model", "poisson", "--prior", name, status=1
        )
    run_command(
        "replay",
        SERVICE_LOG,
        "--model",
        "lognormal",
        "--value",
        "latency_ms",
        "--state",
        "logs.state",
        "--final",
    )
    assert "another scale" in run_command("prior", "--model", "normal", "--prior", "logs.state", status=2)
