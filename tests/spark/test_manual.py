"""The manual's examples, which need a session."""

import re
from datetime import UTC, datetime

import polars as pl

from tests.support import ROOT


def test_manual_examples_run(spark, tmp_path):
    table = pl.DataFrame(
        {
            "endpoint": "/cart",
            "at": [datetime(2024, 1, 1, 0, minute, tzinfo=UTC) for minute in range(4)],
            "failed": [False, True, False, False],
            "request": [{"duration": seconds} for seconds in (0.2, 0.3, 0.25, 0.4)],
        }
    )
    table.write_parquet(tmp_path / "requests")
    (tmp_path / "incoming").mkdir()
    table.write_ndjson(tmp_path / "incoming" / "first.json")
    code = "\n".join(re.findall(r"```py\n(.*?)```", (ROOT / "docs" / "spark.md").read_text(), re.DOTALL))
    names = {"spark": spark}
    exec(re.sub(r'"(requests|incoming|checkpoint|alerts)"', rf'"{tmp_path}/\1"', code), names)
    try:
        names["query"].processAllAvailable()
        assert sum(progress.numInputRows for progress in names["query"].recentProgress) == 4
    finally:
        names["query"].stop()
    assert [(row.key, row.n, row.posterior.mean) for row in names["rates"].collect()] == [("/cart", 4, 0.3)]
