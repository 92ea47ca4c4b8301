"""Writes the store that every later release must open: python -m tests.store.make_fixture

Run it once, when the format gets a new version. A fixture that has been released is never made again.
"""

import asyncio
import gzip
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from stream.service.config import ServiceConfig
from stream.service.group_commit import WriteRequest
from stream.service.service import open_service
from stream.service.storage import backup_store, outbox
from stream.service.storage.database import STORE_FILENAME
from stream.service.storage.log import DeleteKeys, Tick
from stream.service.storage.options import StreamOptions
from stream.service.storage.schema import VERSION

STREAMS = {
    "tosses": {
        "model": "bernoulli",
        "prior": {"alpha": 1, "beta": 1},
        "rules": "above 50% with 75% probability",
    },
    "heights": {"model": "normal", "prior": {"mu": 0, "kappa": 1, "alpha": 1, "beta": 1}},
}


async def fill(directory, copy):
    """Each stream has a snapshot and a log after it, and every table has a row."""
    async with open_service(ServiceConfig.load(data=directory)) as service:
        for name, options in STREAMS.items():
            await service.create_stream(name, StreamOptions.parse(options))
        tosses, heights = service.streams.values()
        await tosses.ingest(pl.DataFrame({"value": [1.0, 0.0, 1.0, 1.0, 1.0]}))
        await heights.ingest(pl.DataFrame({"key": list("abc"), "time": 1.0, "value": [2.0, 5.0, 7.0]}))
        await tosses.start_snapshot()
        await heights.start_snapshot(pinned=True)

        rest = tosses.decoder.decode(
            json.dumps([{"value": x} for x in (0, 1, 0, 1)]).encode(), is_json_lines=False
        )
        await tosses.submit(WriteRequest(rest.events, 4, rest, idempotency=("retry", b"fingerprint")))
        await heights.ingest(pl.DataFrame({"key": "b", "time": 2.0, "value": [1.0]}), "file", {"offset": 12})
        await heights.submit(WriteRequest(DeleteKeys(["c"]), 0))
        await heights.submit(WriteRequest(Tick(3.0), 0))
        await service.write(lambda connection: outbox.add_messages(connection, [("hook", b"{}")]))
        backup_store(directory, copy)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        asyncio.run(fill(Path(scratch, "live"), Path(scratch, "copy")))
        packed = gzip.compress(Path(scratch, "copy", STORE_FILENAME).read_bytes(), mtime=0)
    Path(__file__).with_name(f"version_{VERSION}.sqlite.gz").write_bytes(packed)
