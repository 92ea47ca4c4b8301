import json
import re

import numpy as np
import polars as pl
import pytest
from scipy import stats

import stream
from stream import report
from stream.cli import main
from stream.decisions import compare
from stream.distributions import Beta, Gamma
from tests.report.browser import (
    HOSTILE,
    find_color_pixels,
)
from tests.support import REPLAY_DATA

RNG = np.random.default_rng(5)
LOG = pl.DataFrame(
    {
        "real": RNG.normal(10.0, 1.0, 60),
        "other": RNG.normal(0.0, 1.0, 60),
        "count": RNG.poisson(4.0, 60),
        "trials": RNG.integers(20, 200, 60),
        "flag": RNG.integers(0, 2, 60),
        "label": RNG.choice(["red", "green", HOSTILE], 60),
        "constant": 7.0,
    }
).with_columns(huge=pl.col("real") * 1e90, tiny=pl.col("real") * 1e-40, offset=pl.col("other") / 1e3 + 1e9)

RUNS = {
    "auto": "--value real",
    "auto on counts": "--value count",
    "constant": "--model normal --value constant",
    "huge": "--model normal --value huge",
    "tiny": "--model normal --value tiny",
    "offset": "--model normal --value offset",
    "bernoulli": "--model bernoulli --value flag",
    "binomial": "--model binomial --value count --trials trials --half-life 20",
    "poisson": "--model poisson --value count --exposure real --changepoints",
    "lognormal": "--model lognormal --value real --window 20",
    "known sd": "--model normal-known-sd --value other --sd real",
    "exponential": "--model exponential --value real --censored flag",
    "uniform": "--model uniform --value real",
    "pareto": "--model pareto --minimum 1 --value real",
    "regression": "--model regression --value real --features other,count",
    "categorical": "--model categorical --value label",
    "categorical regimes": "--model categorical --value label --changepoints",
    "multinomial": "--model multinomial --value count,trials",
    "multivariate": "--model multivariate-normal --value real,other",
}


def parse_page_data(text):
    return json.loads(re.search(r'id="data">(.*?)</script>', text, re.DOTALL)[1])


def write_report(directory, table, options):
    table.write_parquet(directory / "log.parquet")
    path = directory / "report.html"
    assert (
        main(["replay", str(directory / "log.parquet"), "--final", "--report", str(path), *options.split()])
        == 0
    )
    return path


@pytest.mark.parametrize("name", RUNS)
def test_report_renders_every_model(name, tmp_path, visit):
    page = visit(write_report(tmp_path, LOG, RUNS[name]).as_uri())
    assert find_color_pixels(page, "value")
    if name in ("huge", "tiny", "offset"):
        assert find_color_pixels(page, "grid")
        assert find_color_pixels(page, "posterior", chart=2)
    text = page.inner_text("body")
    assert not re.search("NaN|undefined|null|Infinity|hold no", text)
    drawn = page.locator(".trio .card:has(canvas, .rows)").count()
    assert drawn == 3 or (name == "constant" and "still improper" in text)
    assert page.locator("img").count() == 0
    assert ("intercept" in text and "other" in text) == (name == "regression")


def test_report_draws_spikes_in_long_log(tmp_path, visit):
    values = RNG.normal(size=400_000)
    values[[100_000, 300_000]] = 80.0
    table = pl.DataFrame({"value": values, "surprise": 0.0}).with_columns(
        alert=pl.int_range(400_000) == 300_000
    )
    report.write(table, tmp_path / "long.html")
    assert (tmp_path / "long.html").stat().st_size < 600_000
    page = visit((tmp_path / "long.html").as_uri())
    for color, place in (("value", 0.28), ("alert", 0.75)):
        x, y = find_color_pixels(page, color)[0]
        assert abs(x - place) < 0.02
        assert y < 0.15
    page.get_by_role("button", name="event 300,001").click()
    assert 0.45 < find_color_pixels(page, "alert")[0][0] < 0.6
    page.get_by_role("button", name="Show all").click()
    assert find_color_pixels(page, "alert")[0][0] > 0.7
    box = page.locator(".u-over").first.bounding_box()
    page.mouse.move(box["x"] + 0.7 * box["width"], box["y"] + 50)
    assert "in 128 events" in page.locator(".tip").first.inner_text()
    page.mouse.down()
    page.mouse.move(box["x"] + 0.95 * box["width"], box["y"] + 50, steps=3)
    page.mouse.up()
    assert 0.2 < find_color_pixels(page, "alert")[0][0] < 0.27


def test_report_escapes_keys_and_fits_dark_phone(tmp_path, visit):
    table = LOG.with_columns(real=pl.when(pl.int_range(60) == 59).then(99.0).otherwise("real"))
    table = table.with_columns(key=pl.Series(["calm", HOSTILE] * 30))
    page = visit(write_report(tmp_path, table, "--model normal --value real --key key").as_uri())
    assert page.locator(".menu .name").all_text_contents() == [HOSTILE, "calm"]
    assert page.text_content("h2") == HOSTILE
    assert "The prior is improper" in page.inner_text("main")
    assert "spike" in page.inner_text("table")
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 360, "height": 700})
    assert find_color_pixels(page, "alert")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_role("button", name="calm").click()
    assert page.text_content("h2") == "calm"
    assert not find_color_pixels(page, "alert")


def test_comparison_report_shows_decision(tmp_path, visit):
    path = tmp_path / "ab.html"
    options = ["--model", "bernoulli", "--value", "converted", "--key", "variant", "--report", str(path)]
    assert main(["compare", str(REPLAY_DATA / "ab_test.csv"), *options]) == 0
    result = stream.compare(REPLAY_DATA / "ab_test.csv", "bernoulli", value="converted", key="variant")
    page = visit(path.as_uri())
    text = page.inner_text("body")
    for expected in (
        result.verdict,
        "Lift over A",
        "E-value",
        "As intended",
        f"{result['B'].estimate.median:.2%}",
    ):
        assert expected in text
    peak = min(find_color_pixels(page, "series-0"), key=lambda point: point[1])
    assert peak[0] > 0.5  # B has the higher rate


@pytest.mark.parametrize(
    ("arms", "said"),
    [
        ({HOSTILE: Gamma(3.0, 1.0), "new": Gamma(0.5, 0.0)}, "Improper, so not drawn: new"),
        ({n: Beta(10.0 + n, 50.0) for n in range(12)}, "Only the baseline and the leading arms"),
        ({}, "No arm can be called best"),
    ],
)
def test_comparison_report_handles_edge_cases(arms, said, tmp_path, visit):
    report.write(compare(arms, lifts=False), tmp_path / "arms.html", title=HOSTILE)
    page = visit((tmp_path / "arms.html").as_uri())
    assert said in page.inner_text("body")
    assert page.text_content("h1") == HOSTILE


def test_report_shows_logarithms_in_data_units(tmp_path, visit):
    log, page = tmp_path / "log.csv", tmp_path / "page.html"
    log.write_text("host,ms\n" + "a,10\na,1000\nb,2\nb,8\n" * 20)
    options = [str(log), "--model", "lognormal", "--value", "ms", "--key", "host", "--report", str(page)]
    assert main(["compare", *options, "--statistic", "parameter"]) == 0
    assert "Posteriors of the mean logarithm" in visit(page.as_uri()).inner_text("main")
    assert main(["replay", *options]) == 0
    text = visit(page.as_uri()).inner_text("body")
    assert "Values of ms" in text and "Geometric mean\n100\n" in text


def test_report_option_does_not_change_records(tmp_path, capsys):
    path = write_report(tmp_path, LOG, "--model normal --value real --fields n")
    assert capsys.readouterr().out == '{"n":60}\n'
    (view,) = parse_page_data(path.read_text())["views"]
    assert view["points"]["least"] == LOG["real"].to_list()
    (curve,) = view["posterior"]["curves"]
    reference = stats.t(59, LOG["real"].mean(), LOG["real"].std() / 60**0.5)
    assert curve["y"] == pytest.approx(reference.pdf(curve["x"]))


def test_report_band_uses_each_events_trials(tmp_path):
    (view,) = parse_page_data(
        write_report(tmp_path, LOG, "--model binomial --value count --trials trials").read_text()
    )["views"]
    counts, trials = LOG["count"].to_numpy(), LOG["trials"].to_numpy()
    seen, failed = np.cumsum(counts) - counts, np.cumsum(trials - counts) - (trials - counts)
    assert view["points"]["high"] == stats.betabinom(trials, seen + 0.5, failed + 0.5).ppf(0.975).tolist()


def test_report_file_is_unchanged_after_failed_run(tmp_path):
    path, log = tmp_path / "report.html", tmp_path / "log.csv"
    path.write_text("old")
    log.write_text("value\n1\n-1\n")
    assert main(["replay", str(log), "--model", "poisson", "--report", str(path)]) == 1
    assert path.read_text() == "old"
    assert sorted(tmp_path.iterdir()) == [log, path]


def test_report_rejects_unwritable_path_before_processing(tmp_path, capsys):
    path = tmp_path / "absent" / "report.html"
    assert main(["replay", str(REPLAY_DATA / "nile.csv"), "--value", "volume", "--report", str(path)]) == 2
    assert capsys.readouterr().out == ""


def test_html_renders_table_and_adds_prior_from_model():
    table = stream.replay([1, 0, 1], "bernoulli")
    for model, labels in ((None, ["posterior"]), ("bernoulli", ["prior", "posterior"])):
        (view,) = parse_page_data(report.html(table, model=model))["views"]
        assert [curve["row"]["label"] for curve in view["posterior"]["curves"]] == labels
    assert parse_page_data(report.html(table.clear()))["views"] == []


@pytest.mark.parametrize("name", ["categorical", "multinomial", "regression", "auto"])
def test_html_shows_intervals_if_params_give_no_density(name):
    value = {"categorical": "label", "multinomial": ["count", "trials"]}.get(name, "real")
    table = stream.replay(LOG, name, value=value, features="other" if name == "regression" else None)
    (view,) = parse_page_data(report.html(table))["views"]
    assert all(row["low"] < row["mean"] < row["high"] for row in view["posterior"]["rows"])
    assert view["posterior"]["rows"]


@pytest.mark.parametrize("subject", [LOG, [1, 2], None])
def test_html_rejects_other_subjects(subject):
    with pytest.raises(stream.UsageError, match=r"stream\.replay"):
        report.html(subject)


def test_report_keeps_key_and_zoom_after_a_reload(tmp_path, visit):
    values = [*RNG.normal(size=300), 50.0]
    events = pl.DataFrame({"key": ["a"] * 301 + ["b"] * 301, "value": values * 2})
    report.write(stream.replay(events, "normal", key="key"), tmp_path / "report.html")
    page = visit((tmp_path / "report.html").as_uri())
    page.get_by_role("button", name="b ").click()
    page.locator("h2", has_text="b").wait_for()
    page.locator("table button").first.click()
    page.reload()
    assert page.text_content("h2") == "b" and page.get_by_role("button", name="Show all").is_visible()
    page.goto(f"{page.url.partition('#')[0]}#key=c")
    page.locator("h2", has_text="no chart of the key “c”").wait_for()
