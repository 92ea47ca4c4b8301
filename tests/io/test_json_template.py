"""The writer of large JSON Lines gives the bytes that Polars gives."""

import io
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

import stream
from stream.io import json_template, writers


def write_with_template(records, monkeypatch):
    monkeypatch.setattr(json_template, "SLICE_PIECE_COUNT", 500)
    monkeypatch.setattr(writers, "MIN_TEMPLATE_TABLE_ROWS", 1)
    monkeypatch.setattr(writers, "MIN_TEMPLATE_TOTAL_ROWS", 1)
    assert json_template.load_join_function()
    file = io.BytesIO()
    writers.JsonLinesWriter(file).write(records)
    return file.getvalue()


def make_table(seed, row_count=300):
    rng = np.random.default_rng(seed)
    special_floats = [0.0, -0.0, np.nan, np.inf, -np.inf, 1e15, 1e16, 1e-5, 1e-6, 5e-324, None]

    def draw_column(values, change_probability):
        indices = rng.integers(len(values), size=row_count + 1)
        return pl.Series(values)[indices[np.cumsum(rng.random(row_count) < change_probability)]]

    any_floats = pl.Series(rng.integers(-(2**63), 2**63, row_count).view(float))
    columns = {
        "floats": any_floats,
        "same": any_floats,
        "zeros": draw_column([0.0, -0.0], 1.0),
        "special": draw_column(special_floats, 1.0),
        "absent": pl.Series(dtype=pl.Float64).clear(row_count),
        'a "name"\n': draw_column(["a,b", 'é"}\n{', "", None, "x" * 100], 1.0),
        "constant": draw_column(["}\n"], 0.0),
        "sparse": draw_column(["spike", None], 0.05),
        "flag": draw_column([True, False, None], 0.05),
        "time": draw_column([datetime(2026, 1, day, 1, 2, 3, 400, UTC) for day in (1, 2)], 0.1),
        "optional": draw_column([{"low": 1.5, "high": None}, {"low": 2.5, "high": 3.0}, None], 0.05),
        "vector": draw_column([[1.0, 2.0], [3.0, 4.0]], 0.1).cast(pl.Array(pl.Float64, 2)),
        "nested": pl.DataFrame({"n": np.arange(row_count), "x": any_floats.reverse()}).to_struct(),
    }
    names = rng.permutation(list(columns))[: rng.integers(1, len(columns) + 1)]
    return pl.DataFrame({str(name): columns[name] for name in names})


@pytest.mark.parametrize("seed", range(40))
def test_json_template_equals_polars_for_any_columns(seed, monkeypatch):
    table = make_table(seed)
    assert write_with_template(table, monkeypatch) == table.write_ndjson().encode()


@pytest.mark.parametrize("fields", [None, "key", "n,value", "default,labels"])
def test_json_template_equals_polars_for_records(fields, monkeypatch):
    values = np.random.default_rng(0).standard_t(2, 400)
    records = stream.replay({"value": values, "key": ["a", "b"] * 200}, "normal", key="key", fields=fields)
    for table in (records, records[50:], records[:1]):
        assert write_with_template(table, monkeypatch) == table.write_ndjson().encode()


def test_json_template_equals_polars_for_boundary_floats(monkeypatch):
    rng = np.random.default_rng(0)
    short_decimals = [float(f"{digits}e{power}") for digits in (1, 5, 25, 999) for power in range(-325, 309)]
    centers = np.concatenate(
        [short_decimals, np.ldexp(1.0, np.arange(-1074, 1024)), np.arange(1000) * 5e-324]
    )
    significands = rng.integers(10**17, size=20_000) // 10 ** rng.integers(17, size=20_000)
    values = [centers, np.nextafter(centers, 0.0), np.nextafter(centers, np.finfo(float).max)]
    values += [significands / 10.0 ** rng.integers(-3, 22, 20_000), rng.integers(2**53, size=20_000) / 8]
    table = pl.DataFrame({"x": np.concatenate(values)})
    assert write_with_template(table, monkeypatch).split() == table.write_ndjson().encode().split()
