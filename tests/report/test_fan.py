import numpy as np
import polars as pl
import pytest
from matplotlib import pyplot

import stream
from stream.cli import main
from tests.report.browser import find_color_pixels

TABLE = pl.DataFrame(
    {"at": 1.7e9 + 3600 * np.arange(60), "load": np.arange(60) + np.random.default_rng(0).normal(size=60)}
)
COLUMNS = {"value": "load", "time": "at"}


def test_plot_draws_a_forecast_alone_and_after_the_records():
    forecast = stream.get_forecast(TABLE, steps=12, **COLUMNS)
    for ax in (stream.plot(forecast), stream.plot(stream.replay(TABLE, **COLUMNS), forecast=forecast)):
        assert any(list(line.get_ydata()) == forecast["median"].to_list() for line in ax.lines)
        assert "95% forecast" in [text.get_text() for text in ax.get_legend().get_texts()]
        assert ax.get_ylim()[1] >= forecast["high"].max()
    pyplot.close("all")


def test_plot_rejects_a_forecast_without_the_key():
    forecast = stream.get_forecast(TABLE.with_columns(host=pl.lit("a")), key="host", steps=2, **COLUMNS)
    with pytest.raises(stream.UsageError, match="no rows to draw for the key 'b'"):
        stream.plot(forecast, key="b")


def test_report_draws_the_fan_after_the_values(tmp_path, visit):
    TABLE.write_csv(tmp_path / "load.csv")
    arguments = [
        "--value",
        "load",
        "--time",
        "at",
        "--report",
        str(tmp_path / "load.html"),
        "-o",
        "/dev/null",
    ]
    assert main(["replay", str(tmp_path / "load.csv"), *arguments, "--format", "jsonl"]) == 0
    page = visit((tmp_path / "load.html").as_uri())
    assert "forecast: 50%, 80%, 95%" in page.inner_text("main")
    fan_pixels, value_pixels = (find_color_pixels(page, color) for color in ("posterior", "value"))
    assert min(x for x, _ in fan_pixels) > max(x for x, _ in value_pixels)
