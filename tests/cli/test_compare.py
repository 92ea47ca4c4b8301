import io
import json
import sys

import numpy as np
import polars as pl
import pytest
from pytest import approx

from stream.cli import main
from tests.decisions.experiments import make_canary_table
from tests.support import REPLAY_DATA

AB_TEST = [REPLAY_DATA / "ab_test.csv", "--value", "converted", "--key", "variant"]


@pytest.fixture
def run_compare(capsys):
    def invoke(*arguments, status=0):
        assert main(["compare", *map(str, arguments)]) == status
        return capsys.readouterr()

    return invoke


def parse_arms(text):
    return {arm["key"]: arm for arm in map(json.loads, text.splitlines())}


def test_compare_matches_published_births_example(run_compare):
    arguments = [REPLAY_DATA / "births.csv", "--model", "poisson", "--prior", "shape=2,rate=1"]
    arguments += ["--value", "children", "--key", "education"]
    arm = parse_arms(run_compare(*arguments).out)["no degree"]
    assert (arm["n"], arm["best"], arm["posterior"]["params"]) == (111, "high", {"shape": 219, "rate": 112})
    assert arm["prob_best"] == approx(0.972560, abs=5e-7)
    lower = parse_arms(run_compare(*arguments, "--best", "low").out)["no degree"]
    assert (lower["best"], lower["prob_best"]) == ("low", approx(1 - arm["prob_best"]))


def test_compare_accepts_trials_without_model(run_compare, tmp_path):
    (tmp_path / "totals.csv").write_text("arm,value,visits\n007,0,1000\n7,30,1000\n")
    arms = parse_arms(
        run_compare(tmp_path / "totals.csv", "--key", "arm", "--trials", "visits", "--baseline", "7").out
    )
    assert arms["007"]["prob_best"] == approx(7.3715e-11, rel=1e-4, abs=0)
    assert arms["7"]["lift"] is None
    assert arms["007"]["lift"]["high"] < -0.9


def test_compare_table_names_quantity_and_direction(run_compare):
    text = run_compare(*AB_TEST, "--format", "table", "--best", "low").out
    assert "Compared the mean of 'converted'. Lower is better." in text
    assert "baseline" in text


def test_compare_rejects_invalid_options(run_compare):
    log = [REPLAY_DATA / "service_log.csv", "--value", "latency_ms", "--key", "host"]
    assert "named model" in run_compare(*log, "--model", "auto", status=2).err
    assert "--time" in run_compare(*log, "--model", "normal", "--half-life", "1h", status=2).err
    assert "--key" in run_compare(*log[:3], "--model", "normal", status=2).err


def test_compare_gives_null_and_reason_for_improper_arm(run_compare, tmp_path):
    (tmp_path / "few.csv").write_text("arm,value\na,1\na,2\na,4\nb,3\n")
    arguments = [tmp_path / "few.csv", "--model", "normal", "--key", "arm"]
    arms = parse_arms(run_compare(*arguments).out)
    assert arms["a"]["prob_best"] is arms["b"]["posterior"]["mean"] is None
    assert "'b' is improper" in arms["a"]["reason"]
    assert "'b' is improper" in run_compare(*arguments, "--format", "table").out


def test_compare_warns_of_sample_ratio_mismatch(run_compare):
    assert "mismatch" not in run_compare(*AB_TEST).err
    result = run_compare(*AB_TEST, "--shares", "A=60%,B=40%", "--quiet")
    assert "sample-ratio mismatch" in result.err
    assert parse_arms(result.out)["A"]["sample_ratio"]["expected"] == 0.6
    assert (
        "line 2, column 'variant': the arm 'B'" in run_compare(*AB_TEST, "--shares", "A=1,C=1", status=1).err
    )
    run_compare(*AB_TEST, "--shares", "A:1", status=2)
    run_compare(*AB_TEST, "--shares", "A=1,B=-1", status=2)


def test_compare_counts_bad_and_missing_rows(run_compare, tmp_path):
    (tmp_path / "log.csv").write_text("arm,value\na,1\na,0\nb,1\na,7\n,1\nb,\nb,oops\nb,1\n")
    arguments = [tmp_path / "log.csv", "--model", "bernoulli", "--key", "arm"]
    assert "line 5" in run_compare(*arguments, status=1).err
    result = run_compare(*arguments, "--skip-bad")
    assert {key: arm["n"] for key, arm in parse_arms(result.out).items()} == {"a": 2, "b": 2}
    assert "compared 4 events in 2 arms; 2 missing (skipped); 2 bad (skipped)" in result.err


@pytest.mark.parametrize("text", ["arm,value\n", "arm,value\na,1\n", "arm,value\n,1\n"])
def test_compare_requires_two_arms(run_compare, tmp_path, text):
    (tmp_path / "log.csv").write_text(text)
    assert "two arms or more" in run_compare(tmp_path / "log.csv", "--key", "arm", status=1).err


def test_compare_rejects_too_many_arms(run_compare, tmp_path):
    pl.DataFrame({"user": range(3000), "value": 1}).write_csv(tmp_path / "log.csv")
    assert "the right column?" in run_compare(tmp_path / "log.csv", "--key", "user", status=2).err


def test_compare_writes_files_and_report(run_compare, tmp_path):
    expected = parse_arms(run_compare(*AB_TEST).out)
    run_compare(*AB_TEST, "--output", tmp_path / "arms.parquet", "--report", tmp_path / "arms.html")
    assert pl.read_parquet(tmp_path / "arms.parquet").to_dicts() == list(expected.values())
    assert "is best with probability" in (tmp_path / "arms.html").read_text()
    run_compare(*AB_TEST, "--output", tmp_path / "arms.csv")
    assert pl.read_csv(tmp_path / "arms.csv")["lift.median"][1] == expected["B"]["lift"]["median"]


@pytest.mark.parametrize(
    ("options", "decision", "status"),
    [
        ("--best low", "worse", 3),
        ("--best low --statistic p99", "worse", 3),
        ("--best low --statistic median", "better", 0),
        ("--best low --statistic median --margin 25%", "equivalent", 0),
        ("--best low --statistic p99.99", "inconclusive", 4),
        ("--best low --model lognormal", "inconclusive", 4),
        ("--best high", "better", 0),
    ],
)
def test_compare_gate_sets_exit_status(run_compare, tmp_path, options, decision, status):
    make_canary_table().write_csv(tmp_path / "canary.csv")
    arguments = [tmp_path / "canary.csv", "--value", "ms", "--key", "arm", *options.split()]
    result = run_compare(*arguments, "--gate", status=status)
    assert parse_arms(result.out)["canary"]["decision"] == decision
    assert ("does not fit" in result.err) == ("--model" in options)


def test_compare_gate_requires_direction_and_is_off_by_default(run_compare):
    assert "--gate requires --best" in run_compare(*AB_TEST, "--gate", status=2).err
    assert parse_arms(run_compare(*AB_TEST, "--best", "low").out)["B"]["decision"] == "inconclusive"


def test_compare_gate_never_takes_canary_as_baseline(run_compare, tmp_path):
    table = make_canary_table().with_columns(pl.col("arm").replace("baseline", "stable"))
    table.write_csv(tmp_path / "canary.csv")
    arguments = [tmp_path / "canary.csv", *["--value", "ms", "--key", "arm", "--best", "low", "--gate"]]
    assert "--gate requires --baseline" in run_compare(*arguments, status=2).err
    run_compare(*arguments, "--baseline", "stable", status=3)
    assert "without --margin" in run_compare(*AB_TEST, "--best", "high", "--gate", status=4).err


def test_compare_gate_does_not_pass_arm_without_values(run_compare, tmp_path):
    table = pl.DataFrame({"arm": ["baseline", "healthy", "crashed"] * 500 + ["Exported on Monday"]})
    values = pl.Series(np.random.default_rng(0).normal(100, 1, table.height))
    table.with_columns(ms=pl.when(pl.col("arm").is_in(["baseline", "healthy"])).then(values)).write_csv(
        tmp_path / "canary.csv"
    )
    options = ["--value", "ms", "--key", "arm", "--best", "low", "--margin", "10%", "--gate"]
    arms = parse_arms(run_compare(tmp_path / "canary.csv", *options, status=4).out)
    decisions = {key: arm["decision"] for key, arm in arms.items()}
    assert decisions == {"baseline": None, "crashed": "inconclusive", "healthy": "equivalent"}


def test_compare_applies_success_only_to_its_column(run_compare, tmp_path):
    table = make_canary_table().with_columns(status=np.resize([500, 200, 200, 200, 404], 10_000))
    table.write_csv(tmp_path / "canary.csv")
    arguments = [
        tmp_path / "canary.csv",
        *["--value", "ms,status", "--key", "arm", "--best", "low", "--margin", "0.1"],
    ]
    assert "such as status=5xx" in run_compare(*arguments, "--success", "5xx", status=2).err
    output = run_compare(*arguments, "--success", "status=5xx,status=404").out
    latency, errors = (row for row in map(json.loads, output.splitlines()) if row["key"] == "canary")
    assert (latency["decision"], errors["decision"]) == ("worse", "equivalent")
    assert errors["estimate"]["median"] == approx(0.4, abs=0.02)


def test_compare_shows_no_lift_between_arms_without_successes(run_compare, tmp_path):
    (tmp_path / "totals.csv").write_text("arm,value,n\ncontrol,0,19000\ncanary,0,1000\n")
    output = run_compare(tmp_path / "totals.csv", *["--key", "arm", "--trials", "n", "--format", "table"]).out
    assert "%" not in output.splitlines()[1] and " to +0.00" in output.splitlines()[1]


def test_compare_reads_several_metrics_from_stdin(run_compare, monkeypatch):
    table = make_canary_table().with_columns(failed=pl.Series(np.arange(10_000) % 50 == 0))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(table.write_csv().encode())))
    options = "- --value failed,ms --key arm --best low --statistic mean,p99 --margin 0.02,10% --gate"
    rows = list(map(json.loads, run_compare(*options.split(), status=3).out.splitlines()))
    assert [(row["quantity"], row["decision"]) for row in rows if row["key"] == "canary"] == [
        ("mean of 'failed'", "equivalent"),
        ("p99 of 'ms'", "worse"),
    ]


def test_compare_without_model_names_bad_cell(run_compare, tmp_path):
    (tmp_path / "log.csv").write_text('arm,"latency, ms"\na,120.5\nb,oops\na,80\nb,inf\nb,99\n')
    arguments = [tmp_path / "log.csv", "--key", "arm", "--value", "latency, ms"]
    assert "line 3, column 'latency, ms': 'oops' is not a number" in run_compare(*arguments, status=1).err
    assert "3 events in 2 arms; 2 bad" in run_compare(*arguments, "--skip-bad").err


def test_compare_table_omits_probabilities_under_misfit(run_compare, tmp_path):
    make_canary_table().write_csv(tmp_path / "canary.csv")
    options = "--value ms --key arm --model lognormal --format table"
    canary_row = run_compare(tmp_path / "canary.csv", *options.split()).out.splitlines()[2]
    assert canary_row.split()[3:] == ["-", "-", "-", "inconclusive"]
