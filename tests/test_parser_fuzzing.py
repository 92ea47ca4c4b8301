"""Any text or bytes must parse, or raise one of the package's own errors."""

import contextlib
import hashlib

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stream
from stream.core.timestamps import Period, parse_timestamp
from stream.engine.alerts.rules import Rule
from stream.engine.options import Settings
from stream.engine.state import serialization
from stream.engine.state.keyed_store import KeyedStateStore
from stream.engine.stream_spec import StreamSpec
from stream.updaters.factory import MODEL_NAMES

WORDS = [
    "above",
    "<",
    " ",
    "with",
    "%",
    "1",
    "0",
    ".",
    "e9",
    "-",
    "95",
    "probability",
    "h",
    "ms",
    "d",
    "٣",
    "nan",
    "inf",
]
texts = st.one_of(st.text(max_size=20), st.lists(st.sampled_from(WORDS), max_size=9).map("".join))
scalars = st.one_of(
    st.none(), st.booleans(), st.integers(-(2**63), 2**63), st.integers(0, 9), st.floats(), texts
)
anything = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=4,
)


@pytest.mark.parametrize(
    ("text", "length", "timed"),
    [
        ("90s", 90, True),
        ("10MIN", 600, True),
        ("1.5h", 5400, True),
        ("1w 2d", 777600, True),
        ("250ms", 0.25, True),
        ("1e3", 1000, False),
    ],
)
def test_period_parses_durations(text, length, timed):
    assert Period.parse(text) == Period(length, timed) == Period.parse(Period.parse(text).option_value)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("error rate above 1% with 95% probability", (True, 0.01, 0.95)),
        ("p99 latency > 250 with probability 0.9", (True, 250, 0.9)),
        ("Below -1.5e3", (False, -1500, 0.95)),
    ],
)
def test_rule_parses_text(text, parts):
    rule = Rule.parse(text)
    assert (rule.text, rule.is_above, rule.threshold, rule.probability) == (text, *parts)


@pytest.mark.parametrize("parse", [Period.parse, Rule.parse, parse_timestamp])
@settings(max_examples=400)
@given(st.one_of(texts, scalars))
def test_parsers_raise_only_stream_errors(parse, given_text):
    with contextlib.suppress(stream.StreamError):
        assert parse(given_text) is not None


@settings(max_examples=400)
@given(
    st.sampled_from(MODEL_NAMES),
    st.dictionaries(
        st.sampled_from([*StreamSpec.model_fields, "size", "shape", "dimension", "name"]),
        anything,
        max_size=2,
    ),
)
def test_stream_options_raise_only_usage_errors(name, options):
    with contextlib.suppress(stream.UsageError):
        assert isinstance(StreamSpec.parse({"model": name, **options}).build_model(), stream.Updater)


@pytest.mark.parametrize("options", [{"name": "normal", "window": 3}, {"name": "categorical"}])
@settings(max_examples=200)
@given(st.sampled_from(serialization.SavedState.__struct_fields__), anything | st.binary(max_size=64))
def test_restore_state_rejects_invalid_body_with_valid_checksum(options, field, invalid_value):
    monitor = stream.Monitor(stream.model(**options))
    monitor.observe(1, key="a")
    header, _, rest = bytes(serialization.serialize_state(monitor.store)).partition(b"\n")
    data = (
        header + b"\n" + msgspec.msgpack.encode(msgspec.msgpack.decode(rest[:-32]) | {field: invalid_value})
    )
    store = KeyedStateStore(monitor.model, Settings())
    try:
        serialization.restore_state(store, data + hashlib.sha256(data).digest())
    except stream.StateError:
        assert not store.slots
    else:
        assert len(store.slots) == 1
