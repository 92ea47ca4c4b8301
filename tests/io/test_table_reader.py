"""Parquet, data frames, arrays and lists."""

import io
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import stream
from stream.core.errors import DataError, UsageError
from stream.core.rejection import Rejection
from stream.core.timestamps import parse_timestamp
from stream.io.readers import InputOptions, tables
from tests.io.reading import read_all, read_rows

DATA = {
    "Host": ["007", "", None, "a"],
    "at": [datetime(2024, 7, 1, hour) for hour in range(4)],
    "request": [{"ms": 1.5}, {"ms": 2.0}, {"ms": 3.0}, {"ms": None}],
}


def make_parquet(data):
    file = io.BytesIO()
    pl.DataFrame(data).write_parquet(file)
    file.seek(0)
    return file


def make_dicts(data):
    return pl.DataFrame(data).to_dicts()


@pytest.mark.parametrize(
    "table", [pl.DataFrame, pl.LazyFrame, pd.DataFrame, pa.table, make_parquet, make_dicts, dict]
)
def test_reader_accepts_each_table_type(table):
    (batch,) = read_all(table(DATA), value="request.ms", key="host", time="at", timezone="Europe/Paris")
    times = [parse_timestamp(time, "Europe/Paris") for time in DATA["at"]]
    assert batch.events.rows() == [("007", times[0], 1.5), (None, times[1], 2.0), (None, times[2], 3.0)]
    assert batch.events.dtypes == [pl.String, pl.Datetime("us", "UTC"), pl.Float64]
    assert (batch.missing_count, batch.row_count, batch.to_bad_row(Rejection(2, "no")).message) == (
        1,
        4,
        "row 3, column 'request.ms': no",
    )
    with pytest.raises(UsageError, match=r"'Host', 'at', 'request.ms'"):
        read_all(table(DATA), value="latency")


@pytest.mark.parametrize("has_pyarrow", [True, False], ids=["with pyarrow", "without"])
def test_reader_accepts_pandas_extension_types(monkeypatch, has_pyarrow):
    monkeypatch.setattr(tables, "find_spec", lambda name: has_pyarrow)
    table = pd.DataFrame(
        {
            "k": pd.Categorical(["a", None, "b"]),
            "value": pd.array([1, 2, None], "Int64"),
            "s": ["x", None, "y"],
        },
        index=pd.date_range("2024-01-01", periods=3, tz="Asia/Tokyo", name="t"),
    )
    first, second = parse_timestamp("2023-12-31T15"), parse_timestamp("2024-01-01T15")
    assert read_rows(table, key="k", time="t") == [("a", first, 1.0), (None, second, 2.0)]
    assert read_rows(table["value"], time="t") == [(first, 1.0), (second, 2.0)]
    assert read_rows(table, value="s", takes="label") == [("x",), ("y",)]


@pytest.mark.parametrize(
    "source",
    [
        [1, None, 2.0],
        (value for value in [np.int64(1), float("nan"), Decimal(2)]),
        ["1", "NA", " 2 "],
        np.array([1, np.nan, 2], ">f4"),
        np.array([[1], [np.nan], [2]]),
        np.array([1, pd.NA, 2], object),
        np.ma.array([1, 9, 2], mask=[0, 1, 0]),
        np.array([(1, 0), (np.nan, 0), (2, 0)], [("value", "f8"), ("b", "i4")]),
        pd.Series([1, None, 2]),
        pl.Series([1, None, 2]),
        pa.array([1, None, 2]),
        pa.chunked_array([[1, None], [2]]),
        pl.Series([timedelta(seconds=1), None, timedelta(seconds=2)]),
    ],
)
def test_reader_accepts_each_column_type(source):
    (batch,) = read_all(source)
    assert (batch.events["value"].to_list(), batch.missing_count) == ([1.0, 2.0], 1)


@pytest.mark.parametrize(
    "source",
    [
        np.array([[1, 2], [np.nan, 0], [3, 4]]),
        [[1, 2], [None, 0], [3, 4]],
        [np.array([1, 2]), None, (3, 4)],
        pl.Series([[1, 2], None, [3, 4]]),
        pd.Series([np.array([1.0, 2.0]), None, [3, 4]]),
    ],
)
def test_reader_accepts_each_vector_type(source):
    (batch,) = read_all(source, takes="vector")
    assert batch.events.schema == {"value": pl.Array(pl.Float64, 2)}
    assert (batch.events["value"].to_list(), batch.missing_count) == ([[1, 2], [3, 4]], 1)


def test_converter_rejects_list_as_vector_component():
    table = pl.DataFrame({"a": [[1, 2]], "b": [3]})
    with pytest.raises(DataError, match="column 'a' holds List"):
        read_all(table, takes="vector", value="a,b")
    assert (
        "not a single value" in read_all(table.to_dicts(), takes="vector", value="a,b")[0].bad_rows[0].message
    )


def test_reader_selects_matrix_columns_by_index():
    assert read_rows(np.array([[1.0, 2, 3]]), value=2, features=[0, 1]) == [(3, [1, 2])]


def test_reader_prefers_literal_dotted_name():
    assert read_rows(pl.DataFrame({"a.b": [1], "a": [{"b": 2}]}), value="a.b") == [(1.0,)]
    assert read_rows(pl.LazyFrame({"a": [{"b": 2}], "a.b": [1]}), value="a.b") == [(1.0,)]
    assert read_rows(pl.LazyFrame({"*": [1], "^b$": [2], "b": [3]}), value="^b$", weight="*") == [(2.0, 1.0)]


def test_reader_does_not_copy_float_arrays():
    array = np.arange(300_000.0)
    batches = read_all(array)
    assert [np.shares_memory(batch.events["value"].to_numpy(), array) for batch in batches] == [True, True]
    assert [batch.events["value"][0] for batch in read_all(array, skip_rows=250_000)] == [250_000]


def test_converter_accepts_typed_times_flags_and_labels():
    assert read_rows({"t": [date(2024, 1, 2)], "value": [1]}, time="t") == [
        (parse_timestamp("2024-01-02"), 1)
    ]
    assert read_rows(pl.DataFrame({"t": [1700000000123], "value": [True]}), time="t") == [
        (parse_timestamp(1700000000123), 1)
    ]
    assert read_rows(pd.Series([200, None, 404]), takes="flag", success=200) == [(1,), (0,)]
    assert read_rows([True, 7, 1.5, "NA"], takes="label") == [("true",), ("7",), ("1.5",), ("NA",)]


def test_converter_reports_bad_cell_and_bad_column_type():
    assert [row.message for row in read_all([1, "x"])[0].bad_rows] == [
        "row 2, column 'value': 'x' is not a number"
    ]
    with pytest.raises(DataError, match="column 'at' holds Datetime"):
        read_all(pl.DataFrame(DATA), value="at")


@pytest.mark.parametrize("source", [[], np.array([]), pl.DataFrame(), pd.DataFrame({"value": []}), iter(())])
def test_reader_yields_nothing_for_empty_table(source):
    assert read_all(source) == []


def test_reader_opens_paths(tmp_path):
    path = tmp_path / "any[name]"
    path.write_bytes(make_parquet({"value": [1, 2]}).read())
    assert read_rows(path) == stream.replay(str(path), "normal").select("value").rows() == [(1,), (2,)]
    with pytest.raises(UsageError, match="cannot open"):
        read_all(tmp_path / "absent")


@pytest.mark.parametrize(
    "options", [{"decimal": "x"}, {"separator": "ab"}, {"encoding": "hex"}, {"colour": 1}]
)
def test_input_options_reject_invalid_values(options):
    with pytest.raises(UsageError):
        InputOptions.of(**options)


@pytest.mark.parametrize("array_type", [list, np.array, pl.Series, pd.Series])
def test_replay_accepts_arrays_as_options(array_type):
    arrays = {
        "exposure": array_type([2.0, 0.5, 4.0]),
        "key": array_type(["a", "b", "a"]),
        "time": array_type([1, 2, 3]),
    }
    last = stream.replay(array_type([1, 0, 3]), "poisson", **arrays).row(-1, named=True)
    assert (last["key"], last["time"], last["posterior"]["params"]) == ("a", 3, {"shape": 4.5, "rate": 6})
    with pytest.raises(DataError, match="differ in length"):
        stream.replay(array_type([1, 0]), "poisson", exposure=array_type([1.0]))


@pytest.mark.parametrize("array_type", [list, np.array, pd.DataFrame])
def test_replay_accepts_feature_matrix(array_type):
    features = array_type([[0.0, 1.0], [1.0, 0.0], [1.0, 1.0], [2.0, 5.0]])
    records = stream.replay([4.0, 3.0, 6.0, 20.0], "regression", features=features)
    assert records["posterior"][-1]["params"]["mu"] == pytest.approx([1, 2, 3])


def test_replay_converts_durations_to_nearest_float():
    durations = [timedelta(milliseconds=n) for n in range(1, 200)]
    records = stream.replay(pl.DataFrame({"value": [*durations, None]}), "exponential", time="value")
    assert records["value"].to_list() == records["time"].to_list() == [n / 1000 for n in range(1, 200)]


@pytest.mark.parametrize("has_pyarrow", [True, False])
def test_replay_keeps_integer_keys_of_pandas_column_with_nulls(monkeypatch, has_pyarrow):
    monkeypatch.setattr(tables, "find_spec", lambda name: has_pyarrow)
    table = pd.read_csv(io.StringIO("status,dose,value\n200,1.0,1\n,,2\n404,0.5,3\n"))
    assert stream.replay(table, "normal", key="Status")["key"].to_list() == ["200", None, "404"]
    assert stream.replay(table, "normal", key="dose")["key"].to_list() == ["1.0", None, "0.5"]
    assert read_rows(table["status"], takes="label") == [("200",), ("404",)]


@pytest.mark.parametrize("has_pyarrow", [True, False])
@pytest.mark.parametrize(("frequency", "months"), [("M", [1, 2]), ("Q", [1, 4])])
def test_replay_reads_periods_as_their_start(monkeypatch, has_pyarrow, frequency, months):
    monkeypatch.setattr(tables, "find_spec", lambda name: has_pyarrow)
    index = pd.period_range("2024-01", periods=2, freq=frequency)
    series, expected = (
        pd.Series([1.0, 2.0], index),
        [datetime(2024, month, 1, tzinfo=UTC) for month in months],
    )
    for source, time in [(series, "index"), (series.reset_index(name="value"), "index"), ([1.0, 2.0], index)]:
        assert stream.replay(source, "normal", time=time)["time"].to_list() == expected
    assert stream.Monitor("normal").observe(1.0, time=index[1]).time == expected[1]


def make_zoned_table():
    times = pd.date_range("2024-03-08", periods=24 * 6, freq="h", tz="America/New_York")
    return pd.DataFrame(
        {"t": times, "value": np.where(times.hour == 9, 50.0, 5.0) + np.arange(len(times)) % 5}
    )


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, lambda table: table.set_index("t"), pl.from_pandas, pa.table]
)
def test_replay_takes_timezone_from_time_column(convert):
    table, options = make_zoned_table(), {"time": "t", "season": "1d", "fields": "predictive.mean"}
    records = stream.replay(convert(table), "normal", **options)
    assert records.equals(stream.replay(table, "normal", timezone="America/New_York", **options))
    assert not records.equals(stream.replay(table, "normal", timezone="UTC", **options))


@pytest.mark.parametrize("timezone", [None, "UTC"])
def test_replay_continues_state_in_its_own_timezone(tmp_path, timezone):
    table, options = make_zoned_table(), {"time": "t", "season": "1d", "state": tmp_path / "state"}
    stream.replay(table[:50], "normal", timezone=timezone, **options)
    assert stream.replay(table[50:60], "normal", **options)["n"][-1] == 60


@pytest.mark.parametrize("model", ["poisson", "categorical"])
def test_row_field_joins_records_to_source_table(model):
    table = pl.DataFrame({"value": ["1", None, "-1" if model == "poisson" else "(unseen)", "4"] * 50})
    records = stream.replay(table, model, skip_bad=True, fields="row,n")
    joined = table.with_row_index("row").join(records, on="row", how="left", maintain_order="left")
    assert joined["n"].to_list() == [n for first in range(1, 101, 2) for n in (first, None, None, first + 1)]


def test_row_field_counts_data_rows_of_resumed_file(tmp_path):
    log, text = tmp_path / "log.csv", "Title\n\na,b\n1,2\n\nragged\nx,3\n# note\n4,\n"
    options = {"value": "a,b", "skip_bad": True, "fields": "row,key", "state": tmp_path / "state"}
    rows = []
    for size in (text.index("x"), None):
        log.write_text(text[:size])
        rows += stream.replay(log, "normal", **options).select("row", "key").rows()
    assert rows == [(0, "a"), (0, "b"), (2, "b"), (3, "a")]


@pytest.mark.parametrize(
    ("options", "expected"), [({"counter": True}, [2, 3]), ({"bucket": "2s"}, [None, None])]
)
def test_row_field_under_preprocessing(options, expected):
    table = {"t": [0, 1, 2, 3], "value": [None, 1, 3, 6]}
    assert stream.replay(table, "poisson", time="t", fields="row", **options)["row"].to_list() == expected


def test_replay_cuts_days_in_timezone_of_time_column():
    records = stream.replay(make_zoned_table()[["t"]], "poisson", time="t", bucket="1d")
    assert records["value"].to_list()[:4] == [24, 24, 23, 24]
