"""Time columns that are ambiguous, incomplete or out of order."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest

import stream
from stream.core.model import Traits
from stream.io.readers import InputOptions, StreamDecoder
from tests.io.reading import read_errors, read_rows


@pytest.mark.parametrize(
    "time_format", ["%y%m%d", "%y%m%d%H%M", "%y%m%d%H%M%S", "%Y%m%d%H%M%S%3f", "%d%m%Y", "%m%d%Y"]
)
def test_timestamp_parser_names_format_of_numeric_dates(time_format):
    times = pl.Series([datetime(2025, 3, day, tzinfo=UTC) for day in (8, 19, 20)])
    text = "t,value\n" + "".join(f"{cell},1\n" for cell in times.dt.strftime(time_format))
    with pytest.raises(stream.DataError, match=f"--time-format number or --time-format {time_format}$"):
        read_rows(text, time="t")
    assert [row[0] for row in read_rows(text, time="t", time_format=time_format)] == times.to_list()


@pytest.mark.parametrize("unix_time", [1701011200, 1803182100])
def test_timestamp_parser_reads_recent_unix_time_that_resembles_date(unix_time):
    assert read_rows(f"t,value\n{unix_time},1\n", time="t")[0][0].timestamp() == unix_time


@pytest.mark.parametrize("step_minutes", [1, 15, 30])
def test_reader_resolves_repeated_hour_from_row_order(step_minutes):
    start, zone = datetime(2025, 10, 25, 23, tzinfo=UTC), "Europe/Paris"
    times = [
        start + timedelta(minutes=minute) for minute in range(0, 240, step_minutes)
    ] * 2  # as of two keys
    lines = ["t,value\n", *(f"{time.astimezone(ZoneInfo(zone)):%F %R},1\n" for time in times)]
    assert [row[0] for row in read_rows("".join(lines), time="t", timezone=zone)] == times
    decoder = StreamDecoder(InputOptions.of(time="t"), Traits("numbers", timezone=zone))
    batches = [batch for line in lines[:130] for batch in decoder.feed(line.encode())] + decoder.finish()
    assert [time for batch in batches for time in batch.events["time"]] == times[:129]


@pytest.mark.parametrize("options", [{"model": "auto"}, {"counter": True}, {"bucket": "1m"}])
def test_replay_and_forecast_reject_newest_first_rows(options):
    table = pl.DataFrame({"t": [240, 180, 120, 60, 0] * 2, "key": [*"aaaaabbbbb"], "value": 5})
    options = {"model": "poisson", "time": "t", "key": "key", "value": "value"} | options
    with pytest.raises(stream.DataError, match="descending order"):
        stream.replay(table, **options)
    with pytest.raises(stream.DataError, match="descending order"):
        stream.get_forecast(table, steps=1, **options)
    assert stream.replay(table, "poisson", time="t", half_life="1h").height == 10


@pytest.mark.parametrize(("time_format", "day"), [("%G-W%V", 10), ("%Y-W%W", 17), ("%Y-W%U", 16)])
def test_timestamp_parser_reads_week_as_its_first_day(time_format, day):
    rows = read_rows("t,value\n2025-W11,1\n", time="t", time_format=time_format)
    assert rows == [(datetime(2025, 3, day, tzinfo=UTC), 1.0)]


def test_timestamp_parser_names_missing_year():
    (error,) = read_errors("t,value\nMar 18 21:00:00,1\n", time="t", time_format="%b %d %H:%M:%S")
    assert "has no year" in error
