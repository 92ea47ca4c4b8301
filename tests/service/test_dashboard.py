import json
import signal
import subprocess

import pytest

from tests.report.browser import (
    HOSTILE,
    find_color_pixels,
)
from tests.service.conftest import DISABLE_COMPILATION
from tests.service.harness import ServiceProcess, wait_until
from tests.support import require


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ServiceProcess(
        tmp_path_factory.mktemp("dashboard"), config="limits.history = 4000", prelude=DISABLE_COMPILATION
    ) as running:
        running.keep_port()
        yield running


@pytest.fixture
def page(server, visit):
    for summary in server.client.get("/streams").json()["streams"]:
        server.client.delete(f"/streams/{summary['name']}").raise_for_status()
    return visit(f"{server.url}/#view=keys")  # by default, earlier tests' incidents would be shown


def wait_for_text(page, selector, text):
    page.locator(selector, has_text=text).first.wait_for(timeout=20_000)


def make_normal_events(key, count=40):
    return [{"key": key, "value": 10.0 + (7 * n % 11) / 10} for n in range(count)]


def test_dashboard_first_run_commands_create_a_stream(page):
    require(subprocess.run("command -v curl", shell=True, capture_output=True).returncode == 0, "no curl")
    wait_for_text(page, "h2", "no streams yet")
    for command in page.locator("pre").all_text_contents():
        subprocess.run(
            f"{command} --fail --silent --noproxy '*'", shell=True, check=True, capture_output=True
        )
    wait_for_text(page, "h2", "web-1")
    assert page.text_content("h1") == "latency"


@pytest.mark.parametrize(
    "options",
    [
        {"model": "binomial"},
        {"model": "bernoulli", "success": "ok"},
        {"model": "categorical"},
        {"model": "pareto", "minimum": 100},
        {"model": "poisson", "bucket": "1m"},
        {"model": "normal-known-sd"},
        {"model": "regression", "dimension": 3},
        {"model": "multivariate-normal", "dimension": 4},
        {"model": "multinomial", "prior": {"alpha": [1, 1, 1]}},
    ],
    ids=lambda options: options["model"],
)
def test_dashboard_example_event_is_valid_for_its_stream(server, name, options):
    server.create_stream(name, **options)
    with server.client.stream("GET", "/dashboard/live", params={"stream": name}) as response:
        line = next(line for line in response.iter_lines() if line.startswith('data: {"name"'))
    assert server.post_events(name, json.loads(line.removeprefix("data: "))["example"])["accepted"] == 1


def test_dashboard_example_command_leaves_the_stream_unchanged(server, page):
    server.create_stream("new", model="regression")
    wait_for_text(page, "h2", "no keys yet")
    command = f"{page.text_content('pre')} --fail --silent --noproxy '*'"
    assert json.loads(subprocess.check_output(command, shell=True)) == {"accepted": 1, "rejected": []}
    assert server.post_events("new", {"value": "x", "features": [1]}, dry_run=True)["accepted"] == 0
    assert server.get("new")["events"] == 0
    assert server.post_events("new", {"value": 1, "features": [1, 2, 3, 4, 5], "time": 1})["accepted"] == 1


def test_dashboard_ranks_a_live_alert_first(server, page):
    for name in ("a", "b"):
        server.create_stream(name, model="normal")
    server.post_events("b", make_normal_events("quiet") + make_normal_events(HOSTILE))
    page.get_by_role("button", name="b 80 events").click()
    wait_for_text(page, "h2", "quiet")
    assert not find_color_pixels(page, "alert")
    server.post_events("b", {"key": HOSTILE, "value": 500.0})
    wait_for_text(page, ".menu small", "spike")
    assert page.locator(".menu .name").all_text_contents() == ["Incidents", "b", "a", HOSTILE, "quiet"]
    assert page.text_content("h2") == "quiet"  # the page does not jump
    page.locator(".menu button", has_text="spike").click()
    wait_for_text(page, "table", "spike")
    assert find_color_pixels(page, "alert")
    assert page.locator("img").count() == 0
    page.reload()
    wait_for_text(page, "table", "spike")


def test_dashboard_reconnects_after_a_kill(server, page):
    server.create_stream("latency", model="normal")
    server.post_events("latency", make_normal_events(None))
    wait_for_text(page, ".totals", "40 events")
    server.kill()
    wait_for_text(page, ".totals", "Reconnecting")
    server.start()
    server.post_events("latency", make_normal_events(None, 2))
    wait_for_text(page, ".totals", "42 events")
    wait_for_text(page, ".totals", "Live")
    assert find_color_pixels(page, "accent")


def test_dashboard_pages_and_searches_keys(server, page):
    server.create_stream("hosts", model="poisson")
    server.post_events("hosts", [{"key": f"host-{n}", "value": 1} for n in range(300)])
    wait_for_text(page, ".pager", "1\u201350 of 300")
    page.get_by_role("searchbox").fill("HOST-2")
    wait_for_text(page, ".pager", "of 111")
    for label in ("51\u2013100", "101\u2013111"):
        page.get_by_role("button", name="Next").click()
        wait_for_text(page, ".pager", label)
    page.get_by_role("button", name="host-299").click()
    page.reload()
    wait_for_text(page, "h2", "host-299")
    wait_for_text(page, ".pager", "101\u2013111 of 111")
    page.get_by_role("searchbox").fill("absent")
    wait_for_text(page, ".pager", "No key matches")
    assert page.text_content("h2") == "host-299"


def test_dashboard_reports_an_unknown_or_deleted_selection(server, page):
    server.create_stream("s", model="normal")
    server.post_events("s", make_normal_events("a") + make_normal_events("b"))
    for fragment, heading in [
        ("stream=typo", "no stream “typo”"),
        ("stream=s&key=c", "no key “c”"),
        ("stream=s&key=b", "b"),
    ]:
        page.goto(f"{server.url}/#{fragment}")
        wait_for_text(page, "h2", heading)
    server.client.delete("/streams/s/keys?key=b")
    wait_for_text(page, "h2", "no key “b”")
    assert page.locator("canvas").count() == 0
    server.client.delete("/streams/s")
    wait_for_text(page, "h2", "no stream “s”")


def test_dashboard_keeps_the_zoom_after_a_reload(server, page):
    server.create_stream("s", model="normal")
    server.post_events(
        "s", [*make_normal_events("a", 300), {"key": "a", "value": 50}, *make_normal_events("a", 30)]
    )
    page.locator("table button").last.click()
    zoomed = find_color_pixels(page, "alert")
    page.reload()
    wait_for_text(page, "button:visible", "Show all")
    assert find_color_pixels(page, "alert") == zoomed
    page.get_by_role("button", name="Show all").click()
    assert "zoom" not in page.url and find_color_pixels(page, "alert") != zoomed


def test_dashboard_shows_an_old_rule_and_a_quiet_key(server, page):
    def post_values(key, count):
        time = "2024-05-06T07:08:09Z"
        server.post_events("s", [{"key": key, "value": 1, "time": time}] * count)

    server.create_stream("s", model="bernoulli", rules="above 50%")
    post_values("quiet", 40)
    post_values("busy", 2500)
    page.goto(f"{server.url}/#stream=s&key=busy")
    wait_for_text(page, ".active-alerts", "since 2024-05-06 07:08:09 UTC")
    assert "above 50%" in page.text_content(".active-alerts") and "above 50%" in page.text_content("table")
    for _ in range(3):
        post_values("busy", 2500)
    server.stop()
    server.start()
    assert len(server.get("s/history", key="busy", limit=10_000)["records"]) < 10_000
    assert len(server.get("s/history", key="quiet")["records"]) == 40
    page.goto(f"{server.url}/#stream=s&key=quiet")
    wait_for_text(page, "h2", "quiet")
    assert "above 50%" in page.text_content(".active-alerts") and "above 50%" in page.text_content("table")


def test_dashboard_shows_the_rule_of_a_key_that_is_no_longer_silent(server, page):
    def post_ones(key, times):
        server.post_events("s", [{"key": key, "value": 1, "time": time} for time in times])

    server.create_stream("s", model="bernoulli", rules="above 50%", silence="1h")
    post_ones("a", range(30))
    server.post_events("s", [{"key": "b", "value": 0, "time": time} for time in range(30, 5000, 600)])
    page.goto(f"{server.url}/#stream=s&key=a")
    wait_for_text(page, ".active-alerts", "silent")
    post_ones("a", [5000])
    wait_for_text(page, ".stats", "31")
    assert page.locator(".active-alerts b").all_text_contents() == ["above 50%"]
    assert page.text_content(".menu button[title=a] small") == "above 50%"


def test_dashboard_names_the_label_of_a_categorical_alert(server, page):
    server.create_stream("s", model="categorical", alert_rate=0.01)
    server.post_events("s", [{"value": label} for label in ["ok"] * 400 + [HOSTILE]])
    wait_for_text(page, "table", "onerror")
    assert HOSTILE in page.text_content("table") and HOSTILE in page.text_content(".active-alerts")


def test_dashboard_is_marked_stale_while_the_service_hangs(server, page):
    wait_for_text(page, ".totals", "Live")
    server.process.send_signal(signal.SIGSTOP)
    try:
        wait_for_text(page, ".totals", "Stale")
    finally:
        server.process.send_signal(signal.SIGCONT)
    wait_for_text(page, ".totals", "Live")


def test_dashboard_fits_long_keys_and_tables_on_a_phone(server, page):
    keys = [f"{'cluster/namespace/deployment/' * 6}pod-{index}" for index in range(2)]
    page.set_viewport_size({"width": 360, "height": 740})
    server.create_stream("s", model="normal")
    server.post_events(
        "s", [event for key in keys for event in [*make_normal_events(key), {"key": key, "value": 500}]]
    )
    wait_for_text(page, "table", "spike")
    assert sorted(text[-5:] for text in page.locator(".menu .name").all_text_contents()[2:]) == [
        "pod-0",
        "pod-1",
    ]
    find_clipped = (
        "(elements) => elements.filter((e) => e.scrollWidth > e.clientWidth + 1).map((e) => e.className)"
    )
    assert page.eval_on_selector_all("html, .scroll, .menu .name", find_clipped) == []


def test_dashboard_views_are_bounded_in_rate_and_size(server):
    server.create_stream("fast", model="normal")
    views = []
    with server.client.stream("GET", "/dashboard/live", params={"stream": "fast"}) as response:
        for _ in range(50):
            server.post_events("fast", make_normal_events("a", 50))
        for line in response.iter_lines():
            if line.startswith('data: {"name"'):
                views.append(json.loads(line.removeprefix("data: ")))
                if views[-1]["events"] == 2500:
                    break
    assert len(views) < 25
    assert len(views[-1]["view"]["points"]["x"]) == 2048
    wait_until(lambda: server.get_metric("bayes_stream_subscribers") == 0)


def test_dashboard_policy_forbids_external_resources(server):
    policy = server.client.get("/").headers["content-security-policy"]
    assert policy.startswith("default-src 'none'; script-src 'sha256-")
    assert "unsafe" not in policy


def test_dashboard_filters_keys_by_label(server, page):
    def wait_for_keys(count):
        page.wait_for_function(
            f"() => document.querySelectorAll('section + section .menu button').length === {count}"
        )

    server.create_stream("s", model="normal")
    label_sets = [{"az": az, "job": job} for az in "abc" for job in ("api", HOSTILE)]
    server.post_events("s", [{"labels": labels, "value": 1} for labels in label_sets])
    page.get_by_role("button", name="az=a", exact=True).click()
    wait_for_keys(2)
    page.get_by_label("Filter by label").fill(f"job={HOSTILE}")
    page.keyboard.press("Enter")
    wait_for_keys(1)
    page.reload()
    page.get_by_role("button", name="az=a ✕").click()
    wait_for_keys(3)
    assert server.get("s/keys", label=["az=b", "job=api"])["total"] == 1
    assert server.client.get("/streams/s/keys?label=az").status_code == 422
