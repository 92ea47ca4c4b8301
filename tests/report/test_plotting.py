import io
import sys
from datetime import datetime

import matplotlib
import numpy as np
import pytest
from matplotlib import dates, pyplot
from scipy import stats

import stream
from stream.decisions import compare
from stream.distributions import Beta, Gamma, Poisson
from stream.report.plotting import plot
from tests.support import REPLAY_DATA

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def render_figures():
    yield
    for number in pyplot.get_fignums():
        pyplot.figure(number).savefig(io.BytesIO(), dpi=20)
    pyplot.close("all")


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_plot_draws_one_key_against_time():
    options = {"value": "latency_ms", "key": "host", "time": "timestamp"}
    table = stream.replay(REPLAY_DATA / "service_log.csv", "normal", **options)
    ax = plot(table, key="web-2")
    key_values = table.filter(key="web-2")
    assert list(ax.lines[0].get_ydata()) == key_values["value"].to_list()
    assert list(ax.lines[1].get_ydata()) == key_values.filter("alert")["value"].to_list()
    assert ax.lines[0].get_xydata()[0, 0] == dates.date2num(datetime(2024, 3, 4))
    assert get_legend_labels(ax) == ["value", "95% predicted", "alert"]
    assert "one of 4 keys" in plot(table).get_title("left")
    with pytest.raises(stream.UsageError, match="no records of the key 'web-9'"):
        plot(table, key="web-9")


def test_plot_labels_band_from_previous_covariates():
    runs = {"model": "poisson", "value": "count", "exposure": "live_hours"}
    borrowed, key_values = (
        plot(stream.replay(REPLAY_DATA / "counting_runs.csv", **runs, fields=fields))
        for fields in ("default", "default,forecast")
    )
    assert (
        get_legend_labels(borrowed)[1] == "95% predicted at the previous exposure"
        and get_legend_labels(key_values)[1] == "95% predicted"
    )
    assert get_legend_labels(plot(stream.replay([1, 0], "bernoulli")))[1] == "95% predicted"
    tests = stream.replay([1, 0], stream.model("binomial", trials=5))
    assert get_legend_labels(plot(tests))[1] == "95% predicted for the previous trials"


def test_plot_draws_estimate_on_given_axes():
    _, ax = pyplot.subplots()
    assert plot(stream.replay([1, 0, 1], "bernoulli"), estimate=True, ax=ax) is ax
    assert list(ax.lines[0].get_ydata()) == [0.75, 0.5, 0.625]


def test_plot_includes_spike_in_long_table():
    values = np.random.default_rng(0).normal(size=5000)
    values[1234] = 50.0
    ax = plot(stream.replay(values, "normal", fields="value,surprise"))
    assert max(segment[1, 1] for segment in ax.collections[0].get_segments()) == 50.0 < ax.get_ylim()[1]


def test_plot_shares_axes_and_escapes_labels():
    ax = plot({"_flat": Gamma(1.0, 9.0), r"$\nothing$": Gamma(0.5, 9.0), "prior": Gamma(0.5, 0.0)})
    x, y = ax.lines[0].get_data()
    assert y == pytest.approx(stats.expon(scale=1 / 9).pdf(x))
    assert get_legend_labels(ax) == ["_flat", r"\$\nothing\$", "prior (improper)"]


def test_plot_draws_summaries_counts_and_labels():
    record = stream.Monitor(stream.model("categorical")).observe("red")
    assert [label.get_text() for label in plot(record.posterior).get_yticklabels()] == ["red", "(unseen)"]
    assert plot(Poisson(2.0)).get_ylabel() == "probability"


def test_plot_of_comparison_shows_prob_best():
    ax = plot(compare({"a": Beta(2.0, 1.0), "b": Beta(1.0, 1.0)}, lifts=False))
    assert get_legend_labels(ax) == ["a: P(best) = 0.6667", "b: P(best) = 0.3333"]


@pytest.mark.parametrize(
    ("subject", "error"),
    [(Gamma(0.5, 0.0), stream.Improper), ([1, 2], stream.UsageError), ({}, stream.UsageError)],
)
def test_plot_error_leaves_no_figure(subject, error):
    with pytest.raises(error):
        plot(subject)
    assert not pyplot.get_fignums()


def test_plot_without_matplotlib_reports_install_command(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(stream.UsageError, match=r"bayes-stream\[plot\]"):
        patch.setitem(sys.modules, "matplotlib", None)
        plot(Poisson(2.0))
