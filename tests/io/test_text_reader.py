"""Each variant of a text file gives the same events as the clean file, or an error that names the cause."""

import gzip
from datetime import UTC, datetime

import polars as pl
import pytest

from stream.core.errors import DataError, UsageError
from stream.core.model import Traits
from stream.core.rejection import Rejection
from stream.core.timestamps import parse_timestamp
from stream.io.readers import InputOptions, converter, read_batches
from tests.io.reading import read_all, read_errors, read_rows, read_values


def read_times(*cells, **options):
    text = "t\tvalue\n" + "".join(f"{cell}\t1\n" for cell in cells)
    return [row[0] for row in read_rows(text, time="t", **options)]


@pytest.mark.parametrize("repeats", [1, 400], ids=["small", "bulk"])
@pytest.mark.parametrize(
    ("head", "body"),
    [
        ("host,latency\n", "007,1.5\n7,1234\n"),
        ("\ufeffhost,latency\r\n", "007,1.5\r\n7,1234\r\n"),
        ("host,latency\r", "007,1.5\r7,1234\r"),
        (" Host , LATENCY \n", " 007 , 1.5 \n7, 1234\n"),
        ("host\tlatency\n", "007\t1.5\n7\t1234\n"),
        ("host|latency\n", "007|1.5\n7|1234\n"),
        ("host;latency\n", "007;1,5\n7;1.234\n"),
        ("sep=;\nhost;latency\n", "007;1.5\n7;1 234\n"),
        ('"host","latency"\n', '"007","1.5"\n"7","1,234"\n'),
        ("Latency\nYear,2024\n\nhost,latency\n", "007,1.5\n7,1234\n"),
        ("# host,latency\n", "007,1.5\n# a note, of sorts\n#note\n7,1234\n"),
        ("host,latency\n", "\n007,1.5\n,\n , \n7,1234\n\n"),
        ("", "host,latency\n007,1.5\n7,1234\n"),
        ("", "\ufeffhost,latency\n007,1.5\n7,1234\n"),
        ('host,"a\nnote",latency\n', "007,,1.5\n7,,1234\n"),
        ("host,latency\n", "007,1.5,\n7,1234,\n"),
        ("host,note,latency\n", '007,"a\n7,b,1\n""c""",1.5\n7,5" disk,1234\n'),
        ("", '{"host":"007","latency":1.5}\n\n{"Latency":"1234","host":7}\n'),
    ],
)
def test_reader_gives_same_events_for_each_dialect(head, body, repeats):
    expected = [("007", 1.5), ("7", 1234.0)] * repeats
    assert read_rows(head + body * repeats, value="latency", key="host") == expected


@pytest.mark.parametrize(
    "text",
    [
        "1.5\n2\n",
        "1.5\n2",
        "\ufeff# note\n\n1.5\r\n2\r\n",
        "latency\n1,5\n2\n",
        "value\n1,5\n2\n",
        "A report\n\nlatency (ms)\n1.5\n2\n",
        "latency;\n1,5;\n2;\n",
        "1.5,\n2,\n",
        ",latency\n0,1.5\n1,2\n",
        "a,Value\n0,1.5\n1,2\n",
        '{"latency":1.5}\n{"latency":2}\n',
    ],
)
def test_reader_selects_default_value_column(text):
    assert read_values(text) == [1.5, 2.0]


@pytest.mark.parametrize("text", ["", "\n\n", "value\n", "latency", "\ufeff", "# note\n", gzip.compress(b"")])
def test_reader_yields_nothing_for_empty_input(text):
    assert read_all(text) == []


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,latency\n1,2\n", {"value": "latncy"}, "did you mean 'latency'"),
        ("a,b\n1,2\n", {}, "no column 'value'; the columns are 'a', 'b'"),
        ("Title\n\na;b\nx;2\n", {"value": "c"}, "no column 'c'; the columns are 'a', 'b'"),
        ("a\n1,5\n2,5\n", {"value": "c"}, "no column 'c'; the columns are 'a'$"),
        ("t\nUTC\n2024-01-02 03:04\n", {"value": "c"}, "the columns are 't'"),
        ("a,value\n", {"key": "c"}, "no column 'c'; the columns are 'a', 'value'"),
        ("Ab,aB\n1,2\n", {"value": "ab"}, "any of the columns 'Ab', 'aB'"),
        ("1\n2\n", {"weight": "w"}, "--no-header"),
        ("1\t2\n3\t4\n", {}, "--no-header"),
        ('{"a":{"b":1},"c":2}\n', {"value": "b"}, "no column 'b'; the columns are 'a.b', 'c'"),
        ('{"value":1}\n', {"key": "host"}, "no column 'host'"),
        ("a,b\n1,2\n", {"value": "a,A"}, "names a column twice"),
        ("t,value\n1,2\n", {"time": "t", "time_format": "%Y %I"}, "time format"),
        ("t,value\n1,2\n", {"time": "t", "time_format": "%3"}, "time_format"),
    ],
)
def test_reader_rejects_invalid_options(text, options, message):
    with pytest.raises(UsageError, match=message):
        read_all(text, **options)


@pytest.mark.parametrize(
    ("text", "options", "setting", "expected"),
    [
        ("1,5\n", {}, {"decimal": ","}, (1.5,)),
        ("1,5\n", {}, {"no_header": True, "value": "2"}, (5.0,)),
        ("value\n1,234\n", {}, {"decimal": "."}, (1234.0,)),
        ("a;value\nx;1.234\n", {}, {"decimal": ","}, (1234.0,)),
        (
            "t,value\n01/02/2024,1\n",
            {"time": "t"},
            {"date_order": "mdy"},
            (parse_timestamp("2024-01-02"), 1.0),
        ),
        (
            "t,value\n45323.5,1\n",
            {"time": "t"},
            {"time_format": "excel"},
            (parse_timestamp("2024-02-01T12"), 1.0),
        ),
        ("t,value\n45323.5,1\n", {"time": "t"}, {"time_format": "number"}, (45323.5, 1.0)),
        ("value\n1\n".encode("utf-16"), {}, {"encoding": "utf-16"}, (1.0,)),
    ],
)
def test_reader_names_option_that_resolves_ambiguity(text, options, setting, expected):
    with pytest.raises(DataError, match="--" + next(iter(setting)).replace("_", "-")):
        read_all(text, **options)
    assert read_rows(text, **options, **setting) == [expected]


def test_converter_resolves_ambiguity_from_later_block(monkeypatch):
    text = "t,value\n" + "01/02/2024,1\n" * 250_000 + "01/13/2024,1\n"
    batches = pl.concat(batch.events for batch in read_all(text, time="t"))
    assert (batches.height, batches["time"][0]) == (250_001, parse_timestamp("2024-01-02"))
    monkeypatch.setattr(converter, "MAX_LOOK_AHEAD_ROWS", 1000)
    with pytest.raises(DataError, match=r"line 2, column 't': '01/02/2024'"):
        read_all(text, time="t")


def test_converter_takes_decimal_mark_from_other_column():
    assert read_rows('value,n\n1.5,"1,200"\n', trials="n") == [(1.5, 1200.0)]


def test_number_parser_accepts_decimal_after_many_integers():
    assert read_values("value\n" + "1\n" * 50_000 + "2.5\n")[-2:] == [1.0, 2.5]


def test_number_parser_preserves_every_digit():
    numbers = [0.1 + 0.2, 5e-324, 1.7976931348623157e308, 2.0**53 + 2, float("inf")]
    assert read_values("\n".join(map(repr, numbers))) == numbers


def test_number_parser_accepts_thousands_separators():
    assert read_values("value\n1,234,567.5\n12,34,567\n1'234\n\u22122\n") == [1234567.5, 1234567, 1234, -2]


@pytest.mark.parametrize("padding", [0, 2000], ids=["small", "bulk"])
def test_reader_reports_bad_rows_in_order_with_line_numbers(padding):
    text = 'Title\n\nk,value\n"a\nb",1\nc,x\x1b\nd\ne,1,5\nf,NA\ng,"2\nh,1.5\ni,"2,5"\n' + "z,0\n" * padding
    (batch,) = read_all(text, key="k")
    assert [row.message for row in batch.bad_rows] == [
        r"line 6, column 'value': 'x\x1b' is not a number",
        "line 7: 'd' has 1 field where the header has 2",
        "line 8: 'e,1,5' has 3 fields where the header has 2",
        "line 10: 'g,\"2' has a quote that does not close its cell",
        "line 12, column 'value': '2,5' is not a number with a decimal point; "
        "--decimal names the column's mark",
    ]
    assert batch.bad_rows[0].text == "c,x\x1b"
    assert batch.events.rows()[:2] == [("a\nb", 1.0), ("h", 1.5)]
    assert [batch.to_bad_row(Rejection(index, "no")).message for index in (0, 1)] == [
        "line 4, column 'value': no",
        "line 11, column 'value': no",
    ]
    assert (batch.missing_count, batch.row_count) == (1, 8 + padding)


def test_delimited_parser_detects_long_row_beside_short_row():
    text = "value,a,b\n" + "1,x,y\n" * 2000 + "2,x\n3,5,x,y\n"
    assert [message[:9] for message in read_errors(text)] == ["line 2002", "line 2003"]


@pytest.mark.parametrize("width", [1000, 5000])
def test_delimited_parser_reads_many_columns(width):
    assert (
        read_values("value" + ",a" * (width - 1) + "\n" + ('"1"' + ",2" * (width - 1) + "\n") * 3) == [1] * 3
    )


def test_converter_distinguishes_missing_values_from_keys():
    (batch,) = read_all(
        "k,value,w\nNA,1,1\n,2,1\n#x,3,1\na,,1\na, n/a ,1\na,NaN,1\na,4,null\n", key="k", weight="w"
    )
    assert batch.events.rows() == [("NA", 1, 1), (None, 2, 1), ("#x", 3, 1)]
    assert list(batch.missing_lines) == [5, 6, 7, 8]


def test_delimited_parser_reads_text_that_looks_compressed():
    assert read_rows("k,value\n" + "x^2,1\n" * 1000, key="k") == [("x^2", 1)] * 1000


def test_converter_reads_labels():
    assert read_values("colour\nNA\n007\nred\n", takes="label") == ["NA", "007", "red"]
    assert read_values("red\nblue\nred\n", takes="label") == ["red", "blue", "red"]
    assert read_values("red\nblue\n", takes="label", no_header=True) == ["red", "blue"]


def test_converter_reads_flags():
    assert read_values("TRUE\nno\n1\n7\n", takes="flag") == [1, 0, 1, 7]
    assert read_values("toss\nW\nL\n w\nNA\n", takes="flag", success="W") == [1, 0, 1]
    assert read_values("200\n503\n429.0\n5000\n", takes="flag", success="5xx, 429") == [0, 1, 1, 0]
    assert read_values('value\n"yes, twice"\nno\n', takes="flag", success="Yes, twice") == [1, 0]
    assert read_rows("value,c\n1,yes\n2,0\n", censored="c") == [(1, True), (2, False)]
    assert read_errors("value,c\n1,2\n", censored="c") == [
        "line 2, column 'c': '2' is not 0/1, true/false or yes/no"
    ]


def test_converter_reads_vectors_constants_and_joined_keys():
    text = "a,b,x,y\nu,v,1,2\nu,,3,4\n,,5,6\nu,v,7,\n"
    expected = [("u/v", [1, 2], 2.5), ("u/", [3, 4], 2.5), (None, [5, 6], 2.5)]
    assert read_rows(text, takes="vector", value="x,y", key="a,b", exposure="2.5") == expected
    assert read_rows("value,x\n1,2\n", features="x") == [(1, [2])]
    assert read_values('a,"latency, ms"\n1,2\n', value="latency, ms") == [2]


@pytest.mark.parametrize("text", ["t\n1\n2\n", "t,value\n1,x\n2,\n", '{"t":1}\n{"t":2}\n'])
def test_converter_counts_rows_with_constant_value(text):
    assert read_rows(text, time="t", value=1.0) == [(1, 1), (2, 1)]


def test_column_matching_ignores_case_and_normal_form():
    assert read_values("a,Dure\u0301e Ms\n1,2\n", value="dur\u00e9e_ms") == [2]


def test_object_parser_reads_lists():
    (batch,) = read_all('[1,2]\n[3]\n[1,"a"]\n[1,null]\n[true,1]\n[5,6.5]\n', takes="vector")
    assert batch.events["value"].to_list() == [[1, 2], [5, 6.5]]
    assert ([row.line for row in batch.bad_rows], batch.missing_count) == ([2, 3, 5], 1)


def test_object_parser_follows_dotted_paths():
    text = '{"a":{"b":1}}\n{"a.b":2,"a":{"b":0}}\n{"A":{"B":3}}\n{"a":null}\n{"a":{"b":NaN}}\n{}\n'
    assert read_values(text, value="a.b") == [1, 2, 3]


@pytest.mark.parametrize("depth", [2_000, 20_000, 30_000, 45_000, 60_000, 400_000])
def test_object_parser_rejects_only_the_deeply_nested_row(depth):
    deep = '{"a":' * depth + "1" + "}" * depth
    (batch,) = read_all(f'{{"value":1}}\n{{"value":{deep},"note":"\ufffd","x":NaN}}\n{{"value":2}}\n')
    assert (batch.events["value"].to_list(), [row.line for row in batch.bad_rows]) == ([1, 2], [2])


def test_object_parser_reports_each_invalid_type():
    lines = [
        '{"value":1,"k":1.5}',
        '{"value":true}',
        '{"value":[1]}',
        '{"value":1,"k":{}}',
        '{"value":',
        "[" * 1_000_000,
    ]
    (batch,) = read_all("\n".join(lines) + "\n", key="k")
    assert batch.events.rows() == [("1.5", 1.0)]
    causes = ["not a number", "not a single value", "not a single value", "not JSON", "nested too deeply"]
    assert [cause in row.message for cause, row in zip(causes, batch.bad_rows, strict=True)] == [True] * 5


@pytest.mark.parametrize(
    "cell",
    [
        "2024-02-13T15:04:05Z",
        "2024-02-13 15:04:05",
        "2024-02-13 15:04:05.0000000",
        "2024-02-13 15:04:05,000",
        "2024-02-13T16:34:05+01:30",
        "2024-02-13 10:04:05-05",
        "2024-02-13 15:04:05 +0000 UTC",
        "2024/2/13 15:04:05 UTC",
        "13.02.2024 15:04:05",
        "13/02/24 15:04:05",
        "2/13/2024 3:04:05 PM",
        "[13/Feb/2024:16:04:05 +0100]",
        "13-Feb-24 15:04:05",
        "February 13, 2024 at 3:04:05 pm",
        "Tue, 13 Feb 2024 15:04:05 GMT",
        "Tue Feb 13 15:04:05 2024",
        "20240213T150405Z",
        "20240213150405",
        "1707836645",
        "1707836645000",
        "1707836645000000000",
    ],
)
def test_timestamp_parser_accepts_each_format(cell):
    timestamp = datetime(2024, 2, 13, 15, 4, 5, tzinfo=UTC)
    assert read_times(cell) == [timestamp]
    assert read_times(" " + cell, "2024-02-13T15:04:05Z", cell) == [timestamp] * 3


def test_timestamp_parser_accepts_dates_without_time():
    assert read_times("20240201", "2024-02", "Feb 2024", "1 Feb 2024") == [parse_timestamp("2024-02-01")] * 4
    assert read_times("2024:032", time_format="%Y:%j") == [parse_timestamp("2024-02-01")]


def test_timestamp_parser_accepts_python_fraction_directive():
    assert read_times("2024:032 1:02:03.25", time_format="%Y:%j %H:%M:%S.%f") == [
        parse_timestamp("2024-02-01T01:02:03.25")
    ]


def test_timestamp_parser_agrees_with_parse_timestamp():
    local = ["2024-03-31T02:30:00", "2024-10-27T02:30:00", "2024-07-01T12:00:00.25", "2024-07-01T12:00:00Z"]
    assert read_times(*local, timezone="Europe/Paris") == [
        parse_timestamp(time, "Europe/Paris") for time in local
    ]
    unix = [1e8, 1700000000.1234565, 1700000000123, 1700000000123456, 1700000000123456789]
    assert read_times(*unix) == [parse_timestamp(time) for time in unix]
    assert read_times(0, -2.5, 45323, 99999999) == [0, -2.5, 45323, 99999999]


@pytest.mark.parametrize("cell", ["5", "2024-02-30", "yesterday", "1e30", "2024-02-13 10:00 EST", "24-02-13"])
def test_timestamp_parser_rejects_invalid_cell(cell):
    (message,) = read_errors(f"t,value\n2024-02-13,1\n{cell},1\n", time="t")
    assert message.startswith(f"line 3, column 't': '{cell}' is ")


def test_reader_names_encoding_option():
    data = "k,note,value\na,é,1\né,,2\n".encode("cp1252")
    (message,) = read_errors(data, key="k")
    assert "line 3, column 'k'" in message
    assert "--encoding" in message
    assert read_rows(data, key="k", encoding="cp1252") == [("a", 1), ("é", 2)]


@pytest.mark.parametrize("repeats", [1, 1000], ids=["small", "bulk"])
@pytest.mark.parametrize(
    "footer",
    ["Total,3\n", "TOTAL:,3", '\n"Grand Total",3\n,\nSource: sales,\n', "Subtotal,3\nTotal (all),3\r\n"],
)
@pytest.mark.parametrize("options", [{}, {"key": "arm"}])
def test_footer_detector_skips_totals(footer, repeats, options, caplog):
    assert read_values("arm,value\n" + "a,1\nb,2\n" * repeats + footer, **options) == [1, 2] * repeats
    assert caplog.text.count("which totals the rows above it") == 1


@pytest.mark.parametrize(
    "body",
    [
        "total,1\nfree,2\ntotal,3\n",
        "a,1\nTotal,2\nb,3\n",
        "a,1\nb,2\naverage,3\n",
        "a,1\nb,2\ntotal_bytes,3\n",
    ],
)
def test_footer_detector_keeps_key_named_total(body):
    assert read_values("k,value\n" + body, key="k") == [1, 2, 3]


def test_footer_detector_skips_average_under_numbered_rows():
    assert read_values("run,value\n1,1\n2,3\nAverage,2\n") == [1, 3]


def test_number_parser_reads_percentages_and_prices():
    assert read_values("5.6%\n 7 %\n0.5\n") == [0.056, 0.07, 0.5]
    assert read_values("a;value\nx;5,6 %\n") == [0.056]
    assert read_values('{"value":"5.6%"}\n') == [0.056]
    assert read_values('"$1,234.50"\n-$2\n3\n') == [1234.5, -2, 3]
    assert read_values("a;value\nx;1.234,50 €\n") == [1234.5]
    assert read_errors("value\n$1\n€2\n$-\n") == [
        "line 3, column 'value': '€2' is not in the column's currency, $",
        "line 4, column 'value': '$-' is not a number",
    ]


@pytest.mark.parametrize("text", ['value,n\n5,"12,000"\n6,"12,100"\n', "value;n\n5;12.000\n6;12.100\n"])
def test_number_parser_reads_trials_as_integers(text):
    assert read_rows(text, trials="n") == [(5, 12000), (6, 12100)]


def test_number_parser_reads_trials_with_trailing_zeros():
    assert read_rows("value,n\n5,12.000\n", trials="n") == [(5, 12)]
    with pytest.raises(DataError, match="--decimal"):
        read_all("value;n\n5;12.000\n", trials="n")


def test_converter_suggests_option_for_words():
    assert "--model bernoulli" in read_errors("TRUE\n")[0]
    assert "--model bernoulli" in read_errors('{"value":false}\n')[0]
    assert "--success" in read_errors("value\nwon\n", takes="flag")[0]


@pytest.mark.parametrize("first", ["1.2.3", "\uff11\uff0e\uff15"])
def test_sniffer_does_not_take_invalid_number_for_header(first):
    assert read_errors(f"{first}\n2\n") == [f"line 1: '{first}' is not a number"]


def test_sniffer_does_not_take_recurring_label_for_header(caplog):
    assert read_values("L\n" + "W\n" * 999 + "L\n", takes="flag", success="W").count(0) == 2
    assert read_values("toss\nW\nL\n", takes="flag", success="W") == [1, 0]
    assert not caplog.text
    assert read_values("L\nW\nW\n", takes="flag", success="W") == [1, 1]
    assert "took 'L' for the header" in caplog.text


@pytest.mark.parametrize(
    "text", ["[1, NaN, 2]", '\ufeff[\r\n {"value": 1},\r\n {"value": 2}\r\n]', '["1","2"]']
)
def test_reader_reads_json_array(text):
    assert read_values(text) == [1, 2]


def test_reader_reads_json_array_of_vectors():
    assert (
        read_values("[[1,2],[3,4]]", takes="vector")
        == read_values("[1,2]\n[3,4]", takes="vector")
        == [[1, 2], [3, 4]]
    )


def test_object_parser_rejects_invalid_utf8_in_requested_field():
    (batch,) = read_all(b'{"k":"a","value":1,"note":"\xe9"}\n{"k":"\xe9","value":2}\n', key="k")
    assert (batch.events.rows(), "not UTF-8" in batch.bad_rows[0].message) == ([("a", 1)], True)


def test_reader_reads_gzip():
    data = gzip.compress(b"value\n1\n") + gzip.compress(b"2\n")
    assert read_values(data) == [1, 2]
    with pytest.raises(DataError, match="truncated"):
        read_all(data[:-5])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"PK\x03\x04abc", "Excel"),
        (b'[{"value":1},]', "line 1, character 1[34]"),
        (b"```\nW\n```", "Markdown"),
        (b"PAR1\x15abc", "Parquet"),
    ],
)
def test_reader_rejects_unreadable_formats(data, cause):
    with pytest.raises(DataError, match=cause):
        read_all(data)


@pytest.mark.parametrize(("skip_rows", "expected"), [(0, [1, 2]), (1, [2]), (2, [2]), (4, [2]), (5, [])])
def test_skip_rows_counts_valid_missing_and_bad_rows(skip_rows, expected):
    batches = read_all("k,value\na,1\n\na,NA\nragged\na,x\na,2\n", skip_rows=skip_rows)
    assert [value for batch in batches for value in batch.events["value"]] == expected
    assert (
        sum(batch.events.height + batch.missing_count + len(batch.bad_rows) for batch in batches)
        == 5 - skip_rows
    )
    assert [batch.row_count for batch in batches] == [5] * (skip_rows < 5)


def test_reader_bounds_batch_size(tmp_path):
    path = tmp_path / "long.csv"
    path.write_text("1\n" * 500_000)
    batches = list(read_batches(path, InputOptions(), Traits("numbers")))
    assert max(batch.events.height for batch in batches) <= 250_000
    assert (batches[-1].row_count, batches[-1].progress, batches[0].progress < 1) == (500_000, 1.0, True)
