"""A regression's coefficients keep the names of their columns."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import stream
from stream.cli import main
from stream.information import kl

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"load": RNG.normal(size=20), "queue depth": RNG.normal(size=20), "t": range(20)})
TABLE["value"] = 1 + 2 * TABLE["load"] - 3 * TABLE["queue depth"] + RNG.normal(size=20)
NAMES = ["queue depth", "load"]


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (TABLE, {"features": NAMES}),
        (TABLE, {"features": NAMES, "fields": "coefficients", "final": True}),
        (TABLE["value"], {"features": TABLE[NAMES]}),
        (TABLE["value"].to_numpy(), {"features": pl.from_pandas(TABLE[NAMES])}),
        (TABLE["value"], {"features": TABLE[NAMES].to_numpy(), "feature_names": NAMES}),
    ],
)
def test_replay_names_least_squares_coefficients(source, options):
    expected = np.linalg.lstsq(np.c_[np.ones(20), TABLE[NAMES]], TABLE["value"])[0]
    coefficients = stream.replay(source, "regression", **options)["coefficients"][-1]
    means = {name: coefficient["mean"] for name, coefficient in coefficients.items()}
    assert means == pytest.approx(dict(zip(["intercept", *NAMES], expected, strict=True)))


@pytest.mark.parametrize("options", [{}, {"half_life": "5s"}, {"window": 8}, {"changepoints": True}])
def test_monitor_and_replay_give_same_coefficients(options):
    monitor = stream.Monitor("regression", feature_names=NAMES, **options)
    events = zip(TABLE["value"], TABLE["t"], TABLE[NAMES].to_numpy(), strict=True)
    expected = [monitor.observe(y, time=t, features=x).to_dict()["coefficients"] for y, t, x in events]
    assert (
        stream.replay(TABLE, "regression", features=NAMES, time="t", **options)["coefficients"].to_list()
        == expected
    )


def test_monitor_posterior_has_marginal_for_each_feature_name():
    monitor = stream.Monitor("regression", feature_names=NAMES)
    assert not monitor.posterior().proper
    for value, features in zip(TABLE["value"], TABLE[NAMES].to_numpy(), strict=True):
        monitor.observe(value, features=features)
    posterior, expected = (
        monitor.posterior(),
        np.linalg.lstsq(np.c_[np.ones(20), TABLE[NAMES]], TABLE["value"])[0],
    )
    assert [posterior.marginal(name).mean for name in NAMES] == pytest.approx(expected[1:])
    assert posterior.marginal("feature_2") == posterior.marginal("load")
    assert kl(posterior, monitor.model.posterior(monitor.state())) == pytest.approx(0, abs=1e-9)


def test_coefficients_are_numbered_without_distinct_names():
    table = TABLE.rename(columns={"load": "intercept"})
    records = stream.replay(table, "regression", features=["intercept", "t"])
    assert list(records["coefficients"][-1]) == ["intercept", "feature_1", "feature_2"]
    assert stream.replay(table[:0], "regression", features=["intercept", "t"]).is_empty()
    with pytest.raises(stream.UsageError, match="requires the model regression"):
        stream.replay([1.0], "normal", fields="coefficients")


def test_replay_command_heads_columns_with_names(tmp_path, capfd):
    TABLE.to_csv(path := tmp_path / "table.csv")
    assert (
        main(["replay", str(path), "--model", "regression", "--features", "load", "--format", "table"]) == 0
    )
    assert {"mean.intercept", "mean.load", "high.load"} <= set(capfd.readouterr().out.split())
