import asyncio
import re

import polars as pl
import pytest

from stream.cli import main
from stream.service import demo
from stream.service.config import ServiceConfig
from stream.service.service import open_service
from tests.service.conftest import DISABLE_COMPILATION
from tests.service.harness import ServiceProcess, wait_until


def load_config(directory, text):
    (directory / "c.toml").write_text(text)
    return ServiceConfig.load(directory / "c.toml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prot = 1", "prot: there is no such setting"),
        ("port = 70000", "port"),
        ("retention = '7'", "retention: must be a duration"),
        ("retention = 'x'", "retention: must be a duration"),
        ("streams.a.half_lif = 3", "unknown option 'half_lif'; did you mean half_life"),
        ("streams.a = {model = 'regression', bucket = '1s'}", "needs features"),
        ("streams.a = {model = 'categorical', success = 'ok'}", "success"),
        ("retention_size = 'big'", "retention_size"),
        ("limits.streams = 0", "limits.streams"),
        ("[streams.a]\nmodel = 'normal'\nhalf_life = 'soon'", "streams.a: half_life"),
        ("[streams.a]\nmodel = 'normal'\nhalflife = '1m'", "streams.a: .*halflife"),
        ("[streams.'a/b']", "a/b"),
        ("streams.a = 1", "streams.a"),
        ("[[webhooks]]\nurl = 'file:///alerts'", "webhooks.0: .* must be"),
        ("[[webhooks]]\nurl_env = 'NOT_SET_ANYWHERE'", "webhooks.0: .*NOT_SET_ANYWHERE"),
        ("[[webhooks]]\nurl = 'http://127.0.0.1'\nformat = 'xml'", "webhooks.0.format"),
        ("port = ", "line 1|end of document"),
    ],
)
def test_config_errors_name_the_setting(tmp_path, text, message, capsys):
    (tmp_path / "c.toml").write_text(text)
    assert main(["serve", "--check", "--config", str(tmp_path / "c.toml"), "--data", str(tmp_path)]) == 2
    assert re.search(message, capsys.readouterr().err)


def test_declared_stream_keeps_its_state_when_settings_change(tmp_path):
    async def run(options):
        text = f"data = 'kept'\n[streams.a]\nmodel = 'bernoulli'\n{options}"
        async with open_service(load_config(tmp_path, text)) as service:
            stream = service.streams["a"]
            await stream.ingest(pl.DataFrame({"value": [1.0] + [0.0] * 9}))
            return (await stream.get_key_history(None, 100)).to_dicts()

    first = asyncio.run(run("rules = ['above 90% with 50% probability']"))
    second = asyncio.run(run("rules = ['above 2% with 50% probability']\nlevel = 0.5\nthreshold = 0.1"))
    assert [r["n"] for r in second] == list(range(1, 21))
    assert [r["posterior"] for r in second[:10]] == [r["posterior"] for r in first]
    assert "above 2%" in second[10]["reason"] and second[10]["prob_above"] > 0.5
    third = asyncio.run(run("fields = 'n,posterior.params,posterior.median'\nsilence = '1h'\nmax_keys = 5"))
    assert third[-1]["posterior"]["params"] == {"alpha": 3.5, "beta": 27.5}
    fourth = asyncio.run(run("alert_rate = 0.01"))
    assert fourth[-1]["n"] == 40 and fourth[-1]["posterior"]["mean"] == 4.5 / 41


def test_declared_stream_cannot_change_its_model(tmp_path):
    async def start(options):
        async with open_service(load_config(tmp_path, f"data = 'kept'\n[streams.a]\n{options}")) as service:
            await service.streams["a"].ingest(pl.DataFrame({"value": [1.0]}))
            return service.streams["a"].options.model_dump(exclude_unset=True), service.stream_errors

    assert (
        asyncio.run(start("model = 'normal'")) == ({"model": "normal"}, {}) and (tmp_path / "kept").is_dir()
    )
    for changed in ("model = 'poisson'", "model = 'normal'\nhalf_life = 5"):
        options, errors = asyncio.run(start(changed))
        assert options == {"model": "normal"} and re.match(r"streams\.a: .*another model", errors["a"])
    assert asyncio.run(start("model = 'normal'")) == ({"model": "normal"}, {})


def test_serve_names_a_missing_extra(monkeypatch, capsys):
    monkeypatch.setattr("stream.cli.serve.find_spec", lambda name: name != "uvicorn")
    assert main(["serve"]) == 2 and 'pip install ".[serve]"' in capsys.readouterr().err


def test_demo_feeds_every_bundled_row(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "STEP_SECONDS", 0.0)
    monkeypatch.setattr(
        demo,
        "DEMO_STREAMS",
        {name: item._replace(rows_per_step=3000) for name, item in demo.DEMO_STREAMS.items()},
    )
    monkeypatch.setattr("stream.service.durable_stream.COMPILE_MODE", False)

    async def run():
        async with open_service(ServiceConfig.load(data=tmp_path)) as service:
            await demo.create_streams(service)
            await demo.feed_streams(service)
            return {name: stream.counts for name, stream in service.streams.items()}

    counts = asyncio.run(run())
    assert [item.events for item in counts.values()] == [3456, 3456, 6000, 100, 20]
    assert counts["demo-latency"].alerts and counts["demo-errors"].alerts


def test_source_uses_the_success_option_of_its_stream(tmp_path):
    (tmp_path / "log.csv").write_text("value\nok\ntimeout\nok\n")
    config = "[streams.a]\nmodel = 'bernoulli'\nsuccess = 'ok'\nsource.path = 'log.csv'"
    with ServiceProcess(tmp_path, config=config, prelude=DISABLE_COMPILATION) as server:
        wait_until(lambda: server.get("a")["events"] == 3)
        assert [record["value"] for record in server.get("a/history")["records"]] == [1, 0, 1]
