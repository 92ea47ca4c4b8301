import numpy as np
import pytest
from pytest import approx

import stream
from stream.analysis.comparison import EngineArms
from stream.decisions.options import parse_settings
from stream.decisions.samples import ArmData
from tests.decisions.experiments import make_canary_table, make_table
from tests.report.browser import HOSTILE


def test_compare_endpoint_matches_table_comparison(server, name):
    table = make_canary_table().rename({"arm": "key", "ms": "value"}).gather_every(4)
    server.create_stream(name, model="lognormal", fields=["n"])
    server.post_events(name, table.to_dicts())
    with_model = server.get(f"{name}/compare", best="low")[1]
    assert with_model["decision"] == "inconclusive"
    assert "lognormal model does not fit" in with_model["misfit"]
    options = {"best": "low", "statistic": "p99", "margin": "10%", "shares": "baseline=1,canary=1"}
    expected = stream.compare(table, key="key", **options).to_dicts()
    assert server.get(f"{name}/compare", use_model=False, **options) == expected
    assert expected[1]["decision"] == "worse"


def test_compare_endpoint_uses_no_model_for_auto_and_omits_deleted_events(server, name):
    server.create_stream(name)
    server.post_events(name, make_table(b=[500, 600] * 10).to_dicts())
    server.client.delete(f"/streams/{name}/keys", params={"key": "b"}).raise_for_status()
    server.post_events(name, make_table(a=[10, 20] * 15, b=[1, 2] * 15).to_dicts())
    arm = server.get(f"{name}/compare")[1]
    assert (arm["decision"], arm["estimate"]["median"], arm["n"]) == ("worse", approx(1.5), 30)


def test_compare_endpoint_reads_exposures_and_weights(server, name):
    events = [
        {"key": "a", "value": 900, "exposure": 900},
        {"key": "b", "value": 50, "exposure": 25, "weight": 2},
        {"key": "b", "value": 2},
    ]
    server.create_stream(name, model="poisson")
    server.post_events(name, events)
    arm = server.get(f"{name}/compare", shares="a=95,b=5")[1]
    assert (arm["decision"], arm["sample_ratio"]["observed"]) == ("better", approx(51 / 951))


@pytest.mark.parametrize("query", ["statistic=p100", "margin=wide", "baseline=c", "shares=a=1"])
def test_compare_endpoint_rejects_invalid_option(server, query):
    name = f"invalid-{query.partition('=')[0]}"
    server.create_stream(name, model="normal")
    server.post_events(name, make_table(a=[1, 2], b=[3, 4]).to_dicts())
    response = server.client.get(f"/streams/{name}/compare?{query}")
    assert response.status_code == 422
    assert query.partition("=")[0] in response.json()["detail"]


def test_engine_arms_widen_interval_when_only_recent_events_remain():
    rng = np.random.default_rng(0)
    events, (settings,) = make_table(a=rng.normal(size=500), b=rng.normal(size=500)), parse_settings()
    complete, partial = (
        EngineArms(None, dict.fromkeys("ab", ArmData(count)), None).compare(settings, events)
        for count in (500, 5000)
    )
    assert partial["b"].anytime_difference.high > complete["b"].anytime_difference.high + 0.04
    assert partial.notes == ("only the most recent 10% of the events were compared",)


def test_dashboard_compares_keys_live_and_keeps_options_in_address(server, name, visit):
    def wait_for_text(text):
        page.locator("main .verdict", has_text=text).wait_for(timeout=20_000)

    server.create_stream(name, model="normal")
    server.post_events(name, make_table(**{"control": [10, 12], HOSTILE: [13, 19]}).to_dicts())
    page = visit(f"{server.url}/#stream={name}")
    page.get_by_role("button", name="Compare keys").click()
    wait_for_text("is inconclusive against 'control'")
    server.post_events(name, make_table(**{"control": [10, 12] * 20, HOSTILE: [13, 19] * 20}).to_dicts())
    wait_for_text("is better than 'control'")
    page.get_by_label("Better").select_option("low")
    page.get_by_label("Margin").fill("5%")
    page.get_by_label("Margin").press("Enter")
    wait_for_text("is worse than 'control' by more than 5%")
    page.reload()
    wait_for_text("is worse than 'control' by more than 5%")
    assert page.locator("tbody td:nth-child(1)").all_text_contents() == [HOSTILE, "control"]


def test_post_compare_matches_python_with_covariates_and_several_metrics(server):
    rng = np.random.default_rng(1)
    rows = [
        {
            "arm": "ab"[index % 2],
            "before": before,
            "spend": before + noise + index % 2,
            "failed": index % 7 == 0,
        }
        for index, (before, noise) in enumerate(rng.normal(size=(200, 2)).tolist())
    ]
    options = {
        "key": "arm",
        "value": ["spend", "failed"],
        "covariates": "before",
        "best": "high,low",
        "margin": 0.1,
    }
    arms = server.client.post("/compare", json={"rows": rows, **options}).raise_for_status().json()
    assert arms == stream.compare(rows, **options).to_dicts()
    assert [arm["decision"] for arm in arms] == [None, "better", None, "inconclusive"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"rows": "log.csv", "key": "arm"}, "rows"),
        ({"rows": [], "key": "arm"}, "two arms"),
        ({"rows": [{"arm": "a", "value": "x"}], "key": "arm"}, "row 1"),
        ({"rows": [{"arm": "a", "value": 1}], "key": "arm", "margn": 1}, "margn"),
    ],
)
def test_post_compare_rejects_invalid_body(server, body, message):
    response = server.client.post("/compare", json=body)
    assert response.status_code == 422
    assert message in response.json()["detail"]
