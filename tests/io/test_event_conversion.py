"""A field means the same in a file, in a request to the service, and as an argument of `Monitor.observe`."""

import io
import json
from datetime import UTC, datetime

import pytest

import stream
from stream.core.rejection import RejectionCode
from stream.engine.options import Settings
from stream.service.decoding.event_table import build_event_table
from stream.service.decoding.request_body import EventDecoder

REJECTED = sentinel("REJECTED")
FEBRUARY_13 = datetime(2024, 2, 13, tzinfo=UTC)


def convert_in_file(model, event, field):
    file = io.BytesIO(json.dumps(event).encode())
    records = stream.replay(file, model, **dict.fromkeys(event.keys() - {"value"}, field))
    return records[field][0]


def convert_in_request(model, event, field):
    decoded = EventDecoder(model.traits, Settings(), 1).decode(json.dumps(event).encode(), False)
    table, rejections = build_event_table(decoded.events, model, {})
    if rejections:
        assert (rejections[0].field, rejections[0].code) == (field, RejectionCode.INVALID_VALUE)
        raise stream.DataError
    return table[field][0]


def convert_in_monitor(model, event, field):
    return getattr(stream.Monitor(model).observe(**event), field)


@pytest.mark.parametrize("convert", [convert_in_file, convert_in_request, convert_in_monitor])
@pytest.mark.parametrize(
    ("model", "field", "cell", "expected"),
    [
        *(
            ("normal", "time", cell, FEBRUARY_13)
            for cell in (
                "13 Feb 2024",
                "2/13/2024",
                "Tue, 13 Feb 2024 01:00:00 +0100",
                "2024-02-13",
                "20240213",
                "1707782400",
                1707782400000,
            )
        ),
        ("normal", "time", "1701011200000", datetime(2023, 11, 26, 15, 6, 40, tzinfo=UTC)),
        ("normal", "time", "12.5", 12.5),
        ("normal", "time", "01/02/2024", REJECTED),
        ("normal", "time", "soon", REJECTED),
        ("normal", "value", " 12.5", 12.5),
        ("normal", "value", "5.6%", 0.056),
        ("normal", "value", "1,234", REJECTED),
        ("normal", "key", 1.5, "1.5"),
        ("normal", "key", True, "true"),
        ("normal", "key", "", None),
        ("bernoulli", "value", "Yes", 1),
        ("bernoulli", "value", "1.0", 1),
        ("bernoulli", "value", "won", REJECTED),
        ("categorical", "value", 404, "404"),
    ],
)
def test_front_ends_convert_field_alike(convert, model, field, cell, expected):
    arguments = stream.model(model), {"value": 1, field: cell}, field
    if expected is REJECTED:
        with pytest.raises(stream.DataError):
            convert(*arguments)
    else:
        assert convert(*arguments) == expected


def test_monitor_reads_date_text_in_its_timezone():
    record = stream.Monitor("normal", timezone="Europe/Paris").observe(1.0, time="13 Feb 2024 01:00")
    assert record.time == FEBRUARY_13


@pytest.mark.parametrize(
    ("event", "code", "field"),
    [
        ({"value": -1}, RejectionCode.INVALID_VALUE, "value"),
        ({"value": "850 ms"}, RejectionCode.INVALID_VALUE, "value"),
        ({"value": 1, "weight": -1}, RejectionCode.INVALID_VALUE, "weight"),
        ({"value": 1, "time": "soon"}, RejectionCode.INVALID_VALUE, "time"),
        ({"value": 1, "key": "second"}, RejectionCode.KEY_LIMIT, "key"),
    ],
)
def test_invalid_observation_has_code_and_field(event, code, field):
    monitor = stream.Monitor("poisson", max_keys=1)
    monitor.observe(1)
    with pytest.raises(stream.InvalidObservation) as raised:
        monitor.observe(**event)
    assert (raised.value.code, raised.value.field) == (code, field)


def test_replay_locates_rejection_in_its_own_column():
    with pytest.raises(stream.InvalidObservation, match="row 1, column 'w': weight"):
        stream.replay({"value": [1], "w": [-1]}, "normal", weight="w")
