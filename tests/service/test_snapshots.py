import asyncio
import time

import polars as pl

from stream.service import durable_stream
from stream.service.config import ServiceConfig
from stream.service.service import open_service
from stream.service.storage import snapshots
from stream.service.storage.options import StreamOptions


def test_snapshot_interval_grows_with_snapshot_duration(tmp_path, monkeypatch):
    saves, save = [], snapshots.save_snapshot
    monkeypatch.setattr(durable_stream, "SNAPSHOT_INTERVAL_SECONDS", 0.0)
    monkeypatch.setattr(durable_stream, "SNAPSHOT_DURATION_RATIO", 1e4)
    monkeypatch.setattr(
        snapshots, "save_snapshot", lambda *arguments: saves.append(time.sleep(0.01)) or save(*arguments)
    )

    async def scenario():
        async with open_service(ServiceConfig.load(data=tmp_path)) as service:
            await service.create_stream("s", StreamOptions.parse({"model": "bernoulli"}))
            for _ in range(10):
                await service.streams["s"].ingest(pl.DataFrame({"key": "a", "time": 1.0, "value": [1.0]}))
                await asyncio.sleep(0.02)
            return len(saves)

    assert asyncio.run(scenario()) == 1
