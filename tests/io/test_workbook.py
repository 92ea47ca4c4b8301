"""Excel workbooks, written by another library than the one that reads them."""

import io
import zipfile
from datetime import UTC, date, datetime, time, timedelta

import pytest
import xlsxwriter

import stream
from stream.core.errors import DataError, UsageError
from stream.io.readers import workbook
from tests.io.reading import read_all, read_errors, read_rows, read_values

NUMBER_FORMATS = {datetime: "yyyy-mm-dd hh:mm", date: "dd/mm/yyyy", time: "hh:mm", timedelta: "[h]:mm:ss"}


def make_workbook(first_row=0, hidden=(), **sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            sheet.hide() if name in hidden else sheet.activate()
            for row_index, row in enumerate(rows, first_row):
                for column_index, cell in enumerate(row, 1):
                    cell_format = book.add_format({"num_format": NUMBER_FORMATS.get(type(cell), "General")})
                    if cell == "=1/0":
                        sheet.write_formula(row_index, column_index, cell, None, "#DIV/0!")
                    else:
                        sheet.write(row_index, column_index, cell, cell_format)
    return file.getvalue()


def test_workbook_reader_preserves_cell_values():
    timestamp = datetime(2024, 2, 1, 3, 4, 5)
    rows = [("007", 1.234567890123e-12), (200, 1.234), ('a\t"b"', 1e20), ("# c", 3), (True, 4)]
    data = make_workbook(data=[("key", "at", "value"), *((key, timestamp, value) for key, value in rows)])
    expected = [(str(key), timestamp.replace(tzinfo=UTC), value) for key, value in rows]
    assert read_rows(data, key="key", time="at") == expected


def test_workbook_reader_skips_titles_units_errors_and_totals():
    rows = [
        ("Sales",),
        (),
        ("day", "net\nsales"),
        (None, "EUR"),
        (date(2024, 2, 1), 5),
        (date(2024, 2, 2), "=1/0"),
    ]
    data = make_workbook(2, data=[*rows, (date(2024, 2, 3), "x"), ("Total", 5)])
    (batch, *_) = read_all(data, time="day", value="net sales")
    assert (batch.events.rows(), list(batch.missing_lines)) == ([(datetime(2024, 2, 1, tzinfo=UTC), 5)], [8])
    assert read_errors(data, value="net sales") == ["line 9, column 'net sales': 'x' is not a number"]


def test_workbook_reader_joins_date_and_time_and_reads_durations():
    data = make_workbook(data=[("d", "t", "value"), (date(2024, 2, 1), time(3, 4), timedelta(hours=36))])
    assert read_rows(data, time="d,t") == [(datetime(2024, 2, 1, 3, 4, tzinfo=UTC), 129_600)]


def test_workbook_reader_applies_decimal_option_to_text_cells_only():
    assert read_values(make_workbook(data=[("value",), (1.234,), ("2,5",)]), decimal=",") == [1.234, 2.5]


def test_workbook_reader_selects_sheet(caplog):
    data = make_workbook(hidden=["old"], old=[(1,)], first=[(2,)], second=[(3,)], empty=[])
    assert read_values(data) == [2]
    assert "--sheet selects another: 'second', 'empty'" in caplog.text
    assert (read_values(data, sheet="Second"), read_values(data, sheet="empty")) == ([3], [])
    with pytest.raises(UsageError, match="no sheet 'third'; the sheets are 'old', 'first'"):
        read_all(data, sheet="third")
    with pytest.raises(UsageError, match=r"not an \.xlsx workbook"):
        read_all("1\n", sheet="first")


def test_workbook_reader_rejects_other_archives_and_oversized_workbooks(monkeypatch):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("data.csv", "1\n")
    with pytest.raises(DataError, match="zip archive"):
        read_all(file.getvalue())
    data = make_workbook(data=[(1,)])
    with pytest.raises(DataError, match="not a readable Excel workbook"):
        read_all(data[:-30])
    monkeypatch.setattr(workbook, "MAX_WORKBOOK_BYTES", 1000)
    with pytest.raises(DataError, match="uncompressed"):
        read_all(data)


def test_replay_processes_workbook_once(tmp_path):
    (path := tmp_path / "data.xlsx").write_bytes(make_workbook(data=[("value",), (1,), (2,)]))
    assert [stream.replay(path, "normal", state=tmp_path / "state").height for _ in range(2)] == [2, 0]
