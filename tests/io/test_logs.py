"""Access logs, logfmt and users' patterns, from files, live input and messages."""

import gzip
import io
import re
from datetime import UTC, datetime

import pytest

import stream
from stream.core.errors import UsageError
from stream.core.model import Traits
from stream.io.readers import InputOptions, decode_messages
from tests.io.reading import decode_by_line, read_all, read_errors, read_rows, read_values

ACCESS_LINE = (
    '192.0.2.1 - ann lee [05/Jan/2026:10:01:03 +0100] "GET /api/users/7?q=1 HTTP/1.1" 503 1111 '
    '"https://example.com/" "Mozilla/5.0 (X11; Linux x86_64)"'
)
ACCESS_TIME = datetime(2026, 1, 5, 9, 1, 3, tzinfo=UTC)
ROUTE_PATTERN = r'"[A-Z]+ (?P<route>/[^/? ]*)'


@pytest.mark.parametrize(
    ("column", "expected"),
    {
        "client": "192.0.2.1",
        "method": "GET",
        "path": "/api/users/7?q=1",
        "status": "503",
        "referrer": "https://example.com/",
        "User Agent": "Mozilla/5.0 (X11; Linux x86_64)",
    }.items(),
)
@pytest.mark.parametrize("ending", ["", "\r\n", ' "198.51.100.1" 0.25\n'])
def test_combined_format_has_each_column(column, expected, ending):
    options = {"input_format": "combined", "key": column, "time": "time", "value": "bytes"}
    assert read_rows("\ufeff" + ACCESS_LINE + ending, **options) == [(expected, ACCESS_TIME, 1111)]


@pytest.mark.parametrize(
    ("request_and_rest", "expected"),
    [
        ('"GET /a HTTP/1.0" 304 -', ("/a/", 0)),
        (r'"GET /a\"b HTTP/1.1" 404 5 "-" "x \"y\""', (r"/a\"b/x \"y\"", 5)),
        ('"GET /a b HTTP/1.1" 400 5 "-" "x"', ("/a/x", 5)),
        (r'"\x16\x03\x01" 400 5 "-" "-"', ("/-", 5)),
        ('"" 400 0 "-" "x"', ("/x", 0)),
    ],
)
def test_combined_format_accepts_irregular_requests(request_and_rest, expected):
    line = f"2001:db8::1 - - [05/Jan/2026:10:01:03 +0100] {request_and_rest}\n"
    ((key, time, value),) = read_rows(line, input_format="combined", key="path,user_agent", value="bytes")
    assert ((key, value), time.isoformat()) == (expected, "2026-01-05T09:01:03+00:00")


def test_combined_format_reports_other_lines_by_number():
    text = f"# rotated\n{ACCESS_LINE}\n\n{ACCESS_LINE[:60]}\n{ACCESS_LINE}\n"
    (batch,) = read_all(text, input_format="combined", value="bytes")
    assert (list(batch.lines), batch.row_count) == ([2, 5], 3)
    assert re.fullmatch(r"line 4: .* is not in the combined log format", batch.bad_rows[0].message)


@pytest.mark.parametrize("read", [read_all, decode_by_line])
@pytest.mark.parametrize("options", [{}, {"value": "bytes"}, {"value": "status", "success": "5xx"}])
@pytest.mark.parametrize(
    ("line", "name"), [(ACCESS_LINE, "combined"), ('status=200 bytes=5 msg="a; b"', "logfmt")]
)
def test_sniffer_names_input_format_option(read, options, line, name):
    with pytest.raises(UsageError, match=f"--input-format {name}"):
        read(f"{line}\n" * 3, **options)


def test_replay_gives_error_rate_by_route():
    lines = [ACCESS_LINE, ACCESS_LINE.replace(" 503 ", " 200 "), ACCESS_LINE.replace("/api/users/7", "/cart")]
    log = io.BytesIO(gzip.compress("\n".join(lines).encode()))
    options = {"input_format": "combined", "pattern": ROUTE_PATTERN, "key": "route", "success": "5xx"}
    records = stream.replay(log, "bernoulli", value="status", prior="flat", final=True, **options)
    assert {record["key"]: record["posterior"]["params"] for record in records.to_dicts()} == {
        "/api": {"alpha": 2, "beta": 2},
        "/cart": {"alpha": 2, "beta": 1},
    }


LOGFMT = r"""ts=2026-01-05T10:00:00Z msg="retry host=x took=9s" host=a took=850ms
heroku[router]: host="b \"1\" \\" retook=1 took=1m30s ts=2026-01-05T10:00:01Z

Traceback (most recent call last):
ts=2026-01-05T10:00:02Z HOST=é Took="2 s" flag
ts=2026-01-05T10:00:03Z host=c took=1s msg="cut sho
ts=2026-01-05T10:00:04Z host=c took=
"""


def test_logfmt_reads_quoted_escaped_and_absent_fields():
    options = {"input_format": "logfmt", "key": "host", "value": "took", "time": "ts"}
    (batch,) = read_all(LOGFMT, **options)
    assert batch.events.select("key", "value").rows() == [("a", 0.85), ('b "1" \\', 90), ("é", 2)]
    assert (list(batch.missing_lines), [row.line for row in batch.bad_rows]) == ([4, 7], [6])
    assert decode_by_line(LOGFMT, **options) == (batch.events.rows(), [batch.bad_rows[0].message])


def test_logfmt_lists_keys_for_unknown_name():
    with pytest.raises(UsageError, match=r"no column 'tok'; the columns are 'ts', 'msg', 'host'.*'took'\?"):
        read_all(LOGFMT, input_format="logfmt", value="tok")


def test_pattern_agrees_with_re_module():
    pattern = re.compile(r"\[(?P<host>\w+)\] (\w+) took (?P<value>[\d.]+)")
    text = "".join(f"[h{n % 3}] job took {n / 8} in all\n" for n in range(40))
    expected = [(match["host"], float(match["value"])) for match in pattern.finditer(text)]
    assert read_rows(text, pattern=pattern, key="host") == expected
    assert decode_by_line(text, pattern=pattern.pattern, key="host") == (expected, [])


def test_pattern_reports_unmatched_line_unless_it_is_optional():
    text = "[1] took 5\nstarting\n[2] took 7\n"
    assert read_errors(text, pattern=r"took (?P<ms>\d+)") == ["line 2: 'starting' does not match the pattern"]
    assert read_values(text, pattern=r"took (?P<ms>\d+)|$") == [5, 7]


def test_pattern_rejects_invalid_utf8_in_key():
    assert "--encoding" in read_errors(b"\xe9 1\n", pattern=r"(?P<k>\S+) (?P<value>\d)", key="k")[0]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("a\n", {"pattern": "(?P<value>"}, "not a valid regular expression: unclosed group"),
        ("a\n", {"pattern": "(?<=a)(?P<value>.)"}, "look-around"),
        ("a\n", {"pattern": r"(\d+)"}, "no named group"),
        ("a\n", {"pattern": "(?P<a>.)(?P<b>.)"}, "the columns are 'a', 'b'"),
        ("a\n", {"input_format": "combined", "value": "size"}, "the columns are 'client', 'time'"),
        ("a\n", {"input_format": "apache"}, "input_format must be one of 'combined', 'logfmt'"),
        (["a=1"], {"input_format": "logfmt"}, "the input is a table"),
    ],
)
def test_log_options_reject_invalid_use(source, options, message):
    with pytest.raises(UsageError, match=message):
        read_all(source, **options)


def test_decode_messages_reads_log_lines():
    options = InputOptions.of(input_format="combined", value="bytes", time="time")
    batch = decode_messages([b"", ACCESS_LINE.encode() + b"\n"], options, Traits("numbers"))
    assert (batch.events.rows(), [row.line for row in batch.bad_rows]) == ([(ACCESS_TIME, 1111)], [1])


def test_replay_resumes_access_log_after_partial_line(tmp_path):
    log, text = tmp_path / "access.log", f"{ACCESS_LINE}\n" * 2
    options = {"input_format": "combined", "value": "bytes", "state": tmp_path / "state"}
    for size in (len(ACCESS_LINE) + 30, text.rindex("1111") + 2, None):
        log.write_text(text[:size])
        stream.replay(log, "poisson", **options)
    assert stream.load(tmp_path / "state").posterior().params == {"shape": 2222.5, "rate": 2}


@pytest.mark.parametrize("prefix", ["", "x^"], ids=["plain", "zlib_signature"])
def test_pattern_reads_large_block_line_by_line(prefix):
    lines = [f"{prefix}job {index} {'é' * 40} took {index}" for index in range(5000)]
    lines[4000:4002] = "", "interrupted"
    (batch,) = read_all("\r\n".join(lines) + "\r\n", pattern=r"took (?P<value>\d+)$")
    assert batch.events["value"].to_list() == [*range(4000), *range(4002, 5000)]
    assert [row.line for row in batch.bad_rows] == [4002]
