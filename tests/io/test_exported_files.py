"""Files as analytics tools and spreadsheets export them: whole, in bulk, and line by line."""

from datetime import UTC, date, datetime, time

import polars as pl
import pytest

import stream
from stream.core.errors import DataError
from tests.io.reading import decode_by_line, read_all, read_errors, read_rows, read_values

SIZES = pytest.mark.parametrize("repeats", [1, 500], ids=["small", "bulk"])


def make_utc(*fields):
    return datetime(*fields, tzinfo=UTC)


@pytest.mark.parametrize(
    ("template", "number", "time_format", "expected"),
    [
        ("t,value\n{},1\n", 2025031821, "%Y%m%d%H", make_utc(2025, 3, 18, 21)),
        ("t,value\n{},1\n", 202503, "%Y%m", make_utc(2025, 3, 1)),
        ('{{"t":{},"value":1}}\n', 2025031821, "%Y%m%d%H", make_utc(2025, 3, 18, 21)),
        ('{{"t":{},"value":1}}\n', 20250318, "%Y%m%d", make_utc(2025, 3, 18)),
        (None, 202503182130, "%Y%m%d%H%M", make_utc(2025, 3, 18, 21, 30)),
        (None, 20250318213005, "%Y%m%d%H%M%S", make_utc(2025, 3, 18, 21, 30, 5)),
    ],
)
def test_timestamp_parser_names_both_readings_of_digits(template, number, time_format, expected):
    source = template.format(number) if template else pl.DataFrame({"t": [number], "value": [1]})
    with pytest.raises(DataError, match=f"could be (Unix time|seconds) or a date written as {time_format};"):
        read_all(source, time="t")
    assert read_rows(source, time="t", time_format=time_format) == [(expected, 1)]
    assert read_rows(source, time="t", time_format="number") != [(expected, 1)]


def test_timestamp_parser_reads_digits_that_have_one_reading():
    assert read_rows("t,value\n202503182130,1\n", time="t") == [(make_utc(2025, 3, 18, 21, 30), 1)]
    times = [2025031821, 2025039999]
    rows = read_rows("t,value\n" + "".join(f"{each},1\n" for each in times), time="t")
    assert [timestamp.timestamp() for timestamp, _ in rows] == times


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        ("13/12/2017,0", {}, (13, 0)),
        ("13/12/2017,23", {}, (13, 23)),
        ("12/12/2017,24", {"date_order": "dmy"}, (13, 0)),
        ("2017-12-13,09:30", {"timezone": "Europe/Paris"}, (13, 8, 30)),
        ("20171213,5", {}, (13, 5)),
        ("13 Dec 2017,3 PM", {}, (13, 15)),
        ("13 Dec 2017,3:04:05 PM", {}, (13, 15, 4, 5)),
        ("2017-12-13 00:00:00,5.0", {}, (13, 5)),
        ("2017,12,13", {}, (13,)),
        ("2017,12,13,5,7", {}, (13, 5, 7)),
        ("2017,12,13,5,17,9", {}, (13, 5, 17, 9)),
        ("13/12/2017,17.30.00", {"time_format": "%d/%m/%Y %H.%M.%S"}, (13, 17, 30)),
    ],
)
def test_converter_joins_time_columns(cells, options, expected):
    names = ",".join("abcdef"[: cells.count(",") + 1])
    assert read_rows(f"{names},value\n{cells},1\n", time=names, **options) == [
        (make_utc(2017, 12, *expected), 1)
    ]


def test_converter_reports_joined_time_with_both_columns():
    (batch,) = read_all("d,h,value\n2017-12-13,25,1\n2017-12-13,,1\n", time="d,h")
    assert batch.bad_rows[0].message.startswith("line 2, columns 'd', 'h': '2017-12-13 25' is not")
    assert list(batch.missing_lines) == [3]


@pytest.mark.parametrize("hour", [5, 5.0, time(5)])
@pytest.mark.parametrize("day", [date(2017, 12, 13), datetime(2017, 12, 13)])
def test_replay_joins_typed_time_columns(day, hour):
    table = pl.DataFrame({"day": [day], "hour": [hour], "value": [1]})
    assert stream.replay(table, "normal", time=["day", "hour"])["time"][0] == make_utc(2017, 12, 13, 5)


@SIZES
def test_number_parser_treats_dots_and_error_cells_as_missing(repeats):
    markers = [".", "..", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#N/A", "Err:502", "--"]
    for text in (
        "value,d\n" + "".join(f"{cell},x\n" for cell in markers) * repeats + "4.61,x\n",
        "#DIV/0!\n4.61\n",
    ):
        assert read_values(text) == [4.61]
    assert sum(batch.missing_count for batch in read_all("\n".join(["1", *markers]))) == len(markers)


@SIZES
def test_number_parser_converts_durations_to_seconds(repeats):
    cells = {
        "850 ms": 0.85,
        "1.20 s": 1.2,
        "1.1ms": 0.0011,
        "3 \u00b5s": 3e-6,
        "2.5 mins": 150,
        "1 hour": 3600,
    }
    cells |= {"0": 0, "1m30.5s": 90.5, "1h2m": 3720, "1:00:05": 3605, '"1,234.5 ms"': 1.2345}
    text = "t,value\n" + "".join(f"x,{cell}\n" for cell in cells) * repeats
    assert read_values(text) == [*cells.values()] * repeats
    assert read_values("850 ms\n") == read_values("t;value\nx;0,85 s\n") == [0.85]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ("1 s\n850", "has no unit"),
        ("850\n1 s", "is a duration"),
        ("1 s\n5 m", "not a number"),
        ("1\n5 kg", "not a number"),
    ],
)
def test_number_parser_rejects_mixed_or_unknown_units(cells, cause):
    (message,) = read_errors(f"value\n{cells}\n")
    assert message.startswith("line 3") and cause in message
    assert decode_by_line(f"value\n{cells}\n")[1] == [message]


@pytest.mark.parametrize(
    "units", [",ms", "UTC,°C", "-,[mV]", "yyyy-mm-dd,m/s", ",%", "TS,NTU", "(date),(kWh)"]
)
def test_sniffer_skips_row_of_units(units):
    text, expected = f"t,value\n{units}\n2024-01-02,5\n", [(make_utc(2024, 1, 2), 5)]
    assert read_rows(text, time="t") == expected
    assert decode_by_line(text, time="t") == (expected, [])


def test_sniffer_skips_unit_of_single_column_but_not_bad_first_row():
    assert read_values("latency\nms\n5\n") == [5]
    assert len(read_errors("k,value\nm,oops\nm,5\n", key="k")) == 1
    assert len(read_errors("t,value\n2024-01-02,ms\n2024-01-03,5\n")) == 1


@SIZES
@pytest.mark.parametrize(
    "second_table",
    [
        "\n# Daily new users\nDay,New users\n1,14\n",
        ",\nDay,7-day users\n1,14\n",
        "\nBy country\nCountry,Sessions\nFR,14\n",
        "\nWeek,Orders\n1,14\n",
        "\nCountry,Sessions,Share\nFR,14,1\n",
        "Total,251\n\n# ----\nDay,New users\n1,14\nTotal,14\n",
    ],
)
def test_delimited_parser_reads_only_first_table(second_table, repeats, caplog):
    text = "# Daily users\nDay,Users\n" + "1,120\n2,131\n" * repeats + second_table
    assert read_values(text, value="Users") == [120, 131] * repeats
    assert caplog.text.count("another table starts at line") == 1
    if repeats == 1:
        rows, errors = decode_by_line(text, value="Users")
        assert rows == [(120,), (131,)]
        assert errors and all(error.endswith("belongs to another table") for error in errors)


def test_sniffer_finds_second_table_by_its_column():
    assert read_values("Day,Users\n1,120\n\nDay,New users\n1,14\n", value="New users") == [14]


@pytest.mark.parametrize(
    ("middle", "error_count"),
    [
        ("\nk,value\n", 0),
        ("\nK,Value\n", 1),
        ("\nb,oops\n", 1),
        ("\nTraceback\nError: failed, retrying\n", 2),
        ("\n# note\n", 0),
    ],
)
def test_delimited_parser_does_not_take_gap_for_second_table(middle, error_count):
    text = f"k,value\na,1\n{middle}a,2\n"
    rows, errors = decode_by_line(text, key="k")
    assert (rows, len(errors)) == ([("a", 1), ("a", 2)], error_count)
    assert read_errors(text, key="k") == errors


@SIZES
@pytest.mark.parametrize("options", [{}, {"key": "region"}])
@pytest.mark.parametrize(
    "row",
    [
        "Subtotal,,3",
        "SUB-TOTAL:,,3",
        "East,Subtotal,3",
        "East Subtotal,,3",
        ",Subtotal Q1,3",
        "Total,,3",
        "East Total,,3",
        "Total East,all,3",
        ",TOTAL,3",
        "East,b Total,3",
    ],
)
def test_delimited_parser_skips_subtotals(row, options, repeats, caplog):
    text = "region,item,value\n" + f"East,a,1\nEast,b,2\n{row}\n" * repeats + "West,a,4\n"
    assert read_values(text, **options) == [1, 2] * repeats + [4]
    assert caplog.text.count("subtotals") == 1
    if repeats == 1:
        assert [event[-1] for event in decode_by_line(text, **options)[0]] == [1, 2, 4]


@pytest.mark.parametrize("repeats", [1, 500])
def test_delimited_parser_skips_total_between_numbered_rows(repeats):
    text = "day,value\n" + "1,1\n2,2\n\nTotal,3\n" * repeats + "3,4\n"
    assert read_values(text) == [1, 2] * repeats + [4]
    if repeats == 1:
        assert [event[-1] for event in decode_by_line(text)[0]] == [1, 2, 4]


@pytest.mark.parametrize(
    "names", [["Total", "Total", "Total"], ["Soap", "Colgate Total", "Tea"], ["a", "Total recall", "b"]]
)
def test_delimited_parser_keeps_series_and_products_named_total(names):
    text = "name,value\n" + "".join(f"{name},{index}\n" for index, name in enumerate(names))
    assert read_values(text) == [event[-1] for event in decode_by_line(text)[0]] == [0, 1, 2]


def test_delimited_parser_keeps_rows_that_only_mention_subtotal():
    text = "k,note,value\nsubtotal,,1\na,Check the subtotal,2\nSubtotal_eur,,3\nb,,4\n"
    assert read_values(text, key="k") == [1, 2, 3, 4]


WIDE = "host,t,cpu,mem\na,1,0.5,7\nb,2,,8\na,3,0.25,x\nb,?,1,1\n"


def test_converter_makes_each_value_column_a_key():
    options = {"value": "cpu,mem", "time": "t"}
    (batch,) = read_all(WIDE, **options)
    assert batch.events.rows() == [("cpu", 1, 0.5), ("mem", 1, 7), ("mem", 2, 8), ("cpu", 3, 0.25)]
    messages = [row.message for row in batch.bad_rows]
    assert [message.partition(":")[0] for message in messages] == [
        "line 4, column 'mem'",
        "line 5, column 't'",
    ]
    assert (batch.missing_count, batch.row_count) == (1, 4)
    assert decode_by_line(WIDE, **options) == (batch.events.rows(), messages)
    assert read_all(WIDE, key="host", **options)[0].events["key"].to_list() == [
        "a/cpu",
        "a/mem",
        "b/mem",
        "a/cpu",
    ]


@pytest.mark.parametrize("convert", [pl.DataFrame, pl.DataFrame.to_dicts, pl.DataFrame.lazy])
def test_replay_of_wide_table_equals_replay_of_long_table(convert):
    wide = pl.DataFrame({"t": [1, 2, 3], "a": [1.0, 2.0, 4.0], "b": [9.0, None, 5.0]})
    long = wide.unpivot(index="t").sort("t", maintain_order=True)
    records = stream.replay(convert(wide), "normal", value=["a", "b"], time="t")
    assert records.equals(stream.replay(long, "normal", key="variable", time="t"))


def test_replay_names_column_of_rejected_cell_in_wide_table():
    with pytest.raises(stream.InvalidObservation, match="row 2, column 'b'"):
        stream.replay({"a": [None, 1], "b": [1, -1]}, "poisson", value="a,b")


@pytest.mark.parametrize("time", ["1700000000", "2023-11-14T22:13:20Z"])
def test_timestamp_parser_does_not_take_leading_zero_for_relative_seconds(time):
    (error,) = read_errors(f"t,value\n0,1\n{time},2\n{time},3\n", time="t")
    assert error.startswith("line 2, column 't': '0' is a plain number")
    assert read_rows("t,value\n0,1\n60,2\n", time="t") == [(0, 1), (60, 2)]
