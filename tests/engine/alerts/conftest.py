import polars as pl
import pytest

import stream
from stream.engine.engine import Engine


@pytest.fixture(scope="session")
def compiled_auto():
    """Load the compiled row loop of `auto`, so that many short replays do not each run in Python."""
    Engine(stream.model("auto"), compile=True).process_batch(pl.DataFrame({"value": [1.0]}))
