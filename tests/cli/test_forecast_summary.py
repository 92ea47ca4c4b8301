"""`forecast --threshold` says when each key will cross it."""

import re

import numpy as np
import polars as pl
import pytest

from stream.cli import main


def test_forecast_command_describes_crossings_soonest_first(tmp_path, capsys):
    hours, noise = np.arange(60), np.random.default_rng(0).normal(0, 0.05, 60)
    table = pl.DataFrame({"steady": 40 + noise, "filling": 30.5 + hours + noise})
    table.write_csv(path := tmp_path / "disks.csv")
    options = ["--value", "steady,filling", "--steps", "24", "--threshold", "100"]
    assert main(["forecast", str(path), *options]) == 0
    filling, steady = capsys.readouterr().err.splitlines()[-2:]
    pattern = r"'filling' crosses 100 at about step (\d+) \(95% interval: step (\d+) to step (\d+)\)"
    median, low, high = map(int, re.search(pattern, filling).groups())
    assert 8 <= low <= median == 11 <= high <= 14
    probability = re.search(r"'steady' crosses 100 by step 24 with probability (.*)%", steady)[1]
    assert float(probability) == pytest.approx(0, abs=0.1)
