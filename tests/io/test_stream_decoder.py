"""Chunking, and stopping and resuming, never change what is read."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream.core.errors import StreamError, UsageError
from stream.core.model import Traits
from stream.core.rejection import Rejection
from stream.io.readers import InputOptions, StreamDecoder, decode_messages, decoder, delimited, objects

NUMBER_TRAITS = Traits("numbers")
OPTIONS = InputOptions(key="k", time="t")


def collect_outcomes(batches):
    """Each row's outcome, by line."""
    outcomes = []
    for batch in batches:
        outcomes += zip(map(int, batch.lines), batch.events.rows(), strict=True)
        outcomes += [(int(line), "missing") for line in batch.missing_lines]
        outcomes += [(row.line, "bad") for row in batch.bad_rows]
    return sorted(outcomes, key=lambda outcome: outcome[0])


def decode_in_chunks(data, offsets=(), options=OPTIONS, resume=False):
    stream_decoder, batches, start = StreamDecoder(options, NUMBER_TRAITS), [], 0
    for end in [*sorted(offset % (len(data) + 1) for offset in offsets), len(data)]:
        batches += stream_decoder.feed(data[start:end])
        start = end
        if resume:
            start -= stream_decoder.pending_bytes
            stream_decoder = StreamDecoder(
                options, NUMBER_TRAITS, context=json.loads(json.dumps(stream_decoder.get_context()))
            )
    return collect_outcomes(batches + stream_decoder.feed(data[start:]) + stream_decoder.finish())


keys = st.sampled_from(["a", "", " é", '"x,y"', '"p\nq"', '"', '5" disk', '""', "#c", "# c", '"a" ', "k"])
timestamps = st.sampled_from(
    [
        "2024-01-02",
        "2024-01-02 03:04:05.5",
        "01/02/2024",
        "13/02/2024",
        "2/13/24",
        "1700000000",
        "5",
        "45000",
        "",
        "x",
    ]
)
amounts = st.sampled_from(["1", "2.5", "1.234", '"1,234"', '"1,5"', "1,5", "NA", "", " 3 ", "x", '"4'])
csv_rows = st.tuples(keys, timestamps, amounts).map(",".join) | st.sampled_from(
    ["", ",,", "k,t,value", "a", " "]
)
fields = st.sampled_from([1, 2.5, 1700000000, "2024-01-02", "3", "x", "", None, True, [1], {}])
json_rows = st.fixed_dictionaries({}, optional=dict.fromkeys(["k", "t", "value", "Value"], fields)).map(
    json.dumps
)
endings = st.sampled_from(["\n", "\r\n", "\r"])
offset_lists = st.lists(st.integers(0, 999), max_size=6)


@settings(max_examples=100)
@given(
    st.lists(csv_rows, max_size=10), endings, offset_lists, st.booleans(), st.sampled_from([None, "utf-16"])
)
def test_decoder_is_invariant_to_csv_chunking(rows, ending, offsets, resume, encoding):
    data = ending.join(["\ufeff" * (not encoding) + "Title", "k,t,value", *rows]).encode(encoding or "utf-8")
    options = InputOptions(key="k", time="t", encoding=encoding)
    assert decode_in_chunks(data, offsets, options, resume) == decode_in_chunks(data, options=options)


@settings(max_examples=100)
@given(st.lists(json_rows | st.sampled_from(["", "{", "7"]), max_size=8), offset_lists, st.booleans())
def test_decoder_is_invariant_to_json_chunking(rows, offsets, resume):
    data = "\n".join(['{"k":null,"t":null,"value":null}', *rows]).encode()
    assert decode_in_chunks(data, offsets, resume=resume) == decode_in_chunks(data)


nested = st.recursive(
    st.integers(0, 9),
    lambda inner: st.dictionaries(st.sampled_from(["a", "b", "a.b", "B"]), inner),
    max_leaves=5,
)


@settings(max_examples=200)
@given(st.lists(nested.filter(lambda row: isinstance(row, dict)), min_size=1, max_size=5))
def test_decode_messages_is_independent_of_first_object(rows):
    options = InputOptions(value="a.b")
    texts = [json.dumps(row).encode() for row in [{"a": {"B": 1}}, {"a.b": 1}, *rows]]
    extracted = [item if type(item) is int else None for item in objects.extract_field(rows, "a.b")]
    for start in range(3):
        batch = decode_messages(texts[start:], options, NUMBER_TRAITS)
        assert batch.events["value"].to_list() == [1] * (2 - start) + [x for x in extracted if x is not None]


@pytest.mark.parametrize("resume", [False, True])
def test_decoder_defers_total_until_next_row(resume):
    data = b"k,t,value\na,1,1\nTotal,2,2\nb,3,3\nGrand total,4,6\n\n"
    assert [line for line, _ in decode_in_chunks(data, range(len(data)), resume=resume)] == [2, 3, 4]


def test_abandon_open_quote_keeps_deferred_totals():
    stream_decoder = StreamDecoder(OPTIONS, NUMBER_TRAITS)
    batches = stream_decoder.feed(b"k,t,value\nfree,1,1\nsum,2,2\ntotal,3,3\n")
    assert stream_decoder.open_quote_line is None
    batches += stream_decoder.abandon_open_quote() + stream_decoder.feed(b"free,4,4\n")
    assert [line for line, _ in collect_outcomes(batches)] == [2, 3, 4, 5]


@settings(max_examples=100)
@given(st.lists(csv_rows, max_size=8))
def test_delimited_parser_paths_agree(rows):
    data = "\n".join(["k,t,value", *rows, ""]).encode()
    expected = decode_in_chunks(data)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "MIN_POLARS_BYTES", 0)
        assert decode_in_chunks(data) == expected


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from([*'\n\r\t ,;"#{}[]:.-1a\x00', "value", "sep=", "\ufeff"]), max_size=12),
    st.booleans(),
)
def test_decoder_raises_only_printable_stream_errors(parts, labels):
    stream_decoder = StreamDecoder(InputOptions(), Traits("anything", "label" if labels else "number"))
    try:
        messages = [
            row.message
            for batch in stream_decoder.feed("".join(parts).encode()) + stream_decoder.finish()
            for row in batch.bad_rows
        ]
    except StreamError as error:
        messages = [str(error)]
    assert all(message.isprintable() for message in messages)


@pytest.mark.parametrize("data", [b"5\n", b"5\r", b"latency\n5\n", b"a,value\nx,5\n", b'{"value":5}\n'])
def test_decoder_emits_single_event_immediately(data):
    stream_decoder = StreamDecoder(InputOptions(), NUMBER_TRAITS)
    (batch,) = stream_decoder.feed(data + b"12")
    assert (batch.events.rows(), stream_decoder.pending_bytes) == ([(5.0,)], 2)


def test_decoder_reports_unknown_column_immediately():
    with pytest.raises(UsageError, match="'a', 'b'"):
        StreamDecoder(InputOptions(value="c"), NUMBER_TRAITS).feed(b"a,b\nx,1\n")
    stream_decoder = StreamDecoder(InputOptions(value="c"), NUMBER_TRAITS)
    assert "no column 'c'" in str(stream_decoder.feed(b'{"a":1}\n')[0].unknown_field_error)
    assert stream_decoder.feed(b'{"c":1}\n')[0].unknown_field_error is None


def test_decoder_rejects_ambiguous_date_until_resolved():
    outcomes = decode_in_chunks(b"k,t,value\na,01/02/2024,1\na,13/02/2024,2\na,01/03/2024,3\n")
    assert outcomes[0] == (2, "bad")
    assert outcomes[2][1][1].month == 3


@pytest.mark.parametrize("offsets", [(), (10, 30, 60), range(200)])
def test_decoder_reports_overlong_line_once(monkeypatch, offsets):
    monkeypatch.setattr(decoder, "MAX_LINE_BYTES", 16)
    assert decode_in_chunks(b"1\r\n" + b"2" * 99 + b"\r\n3\r\n", offsets, InputOptions()) == [
        (1, (1.0,)),
        (2, "bad"),
        (3, (3.0,)),
    ]


def test_decode_messages_classifies_each_message():
    messages = [
        b'{"value":1,\n"k":7}',
        b"2",
        b"{",
        b'{"k":"a"}',
        b"abc",
        b"\xff",
        b'{"value":3,"k":"\\ud800"}',
    ]
    batch = decode_messages(messages, InputOptions(key="k"), NUMBER_TRAITS)
    assert batch.events.rows() == [("7", 1.0), (None, 2.0), ("\\ud800", 3.0)]
    assert ([row.line for row in batch.bad_rows], list(batch.missing_lines)) == ([3, 5, 6], [4])
    assert batch.to_bad_row(Rejection(1, "no")).describe_at("offset 7") == "offset 7, column 'value': no"
    assert decode_messages([], OPTIONS, NUMBER_TRAITS).events.height == 0


@pytest.mark.parametrize("messages", [[b"99"], [b"oops"], [b'{"value": 1}', b"99"]])
def test_decode_messages_does_not_confirm_field_from_bare_value(messages):
    assert "no column 'valeu'" in str(
        decode_messages(messages, InputOptions.of(value="valeu"), NUMBER_TRAITS).unknown_field_error
    )
    assert decode_messages(messages, InputOptions(), NUMBER_TRAITS).unknown_field_error is None


def test_decode_messages_keeps_one_time_kind():
    inferred_formats = {}
    decode_messages([b'{"value":1,"t":1700000000}'], OPTIONS, NUMBER_TRAITS, inferred_formats)
    assert (
        len(decode_messages([b'{"value":1,"t":5}'], OPTIONS, NUMBER_TRAITS, inferred_formats).bad_rows) == 1
    )
