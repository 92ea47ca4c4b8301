"""OpenAPI schemas of the bodies that bypass FastAPI's validation."""

from collections.abc import Sequence
from typing import Any

from stream.service.limits import MAX_IDEMPOTENCY_KEY_LENGTH, MAX_KEY_LENGTH
from stream.service.storage.options import StreamOptions
from stream.updaters.factory import MODEL_NAMES

Schema = dict[str, Any]


def _make_object(description: str = "", required: tuple[str, ...] = (), /, **properties: Any) -> Schema:
    """A property is a schema, or the names of its types."""
    schemas = {
        name: {"type": schema.split()} if isinstance(schema, str) else schema
        for name, schema in properties.items()
    }
    return {"type": "object", "description": description, "properties": schemas, "required": list(required)}


def _make_array(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def describe_response(
    schema: Schema, description: str = "Success", media_type: str = "application/json"
) -> Schema:
    return {"description": description, "content": {media_type: {"schema": schema}}}


NUMBERS = _make_array({"type": "number"})
LABELS = {
    "type": ["object", "null"],
    "additionalProperties": {"type": ["string", "number", "boolean", "null"]},
}
EVENT = _make_object(
    "Of trials, exposure, sd, censored and features, an event may have only those that its model reads.",
    value={"anyOf": [{"type": ["number", "boolean", "string"]}, NUMBERS]},
    key={"type": ["string", "number", "boolean", "null"], "maxLength": MAX_KEY_LENGTH},
    labels=LABELS | {"description": "Text by name, which the key keeps. Without `key`, they determine it."},
    time={"type": ["string", "number", "null"], "description": "A date or Unix time. By default, now."},
    **dict.fromkeys(("weight", "trials", "exposure", "sd"), "number null"),
    censored="boolean null",
    features={"anyOf": [NUMBERS, {"type": "number"}]},
)
SUMMARY = _make_object("A distribution: its family and params, and its mean, sd, low and high.") | {
    "type": ["object", "null"]
}
RECORD = _make_object(
    "What is published after an event. The stream's `fields` choose among these.",
    key="string null",
    labels=LABELS,
    time="string number null",
    value={},
    n="integer",
    posterior=SUMMARY,
    predictive=SUMMARY,
    **dict.fromkeys(("log_score", "surprise", "log_evidence"), "number null"),
    **dict.fromkeys(("alert", "firing"), "boolean"),
    **dict.fromkeys(("reason", "severity", "resolved"), "string null"),
    changepoint="integer null",
)
INGEST_RESULT = _make_object(
    "Each event is either accepted or rejected.",
    ("accepted", "rejected"),
    accepted="integer",
    rejected=_make_array(
        _make_object(
            "Counted from 0.",
            ("index", "reason"),
            index="integer",
            reason="string",
            code="string",
            field="string",
        )
    ),
    records=_make_array(RECORD),
)
STREAM = _make_object(
    name="string",
    spec="object",
    **dict.fromkeys(("events", "keys", "alerts", "alerting", "late", "unscored", "last_id"), "integer"),
    advice="string null",
    calibration=NUMBERS,
)
STREAMS = _make_object(
    streams=_make_array(STREAM),
    errors=_make_object("The config or storage error of each stream that has one, by name."),
)
KEY = _make_object(
    key="string null", alerting="boolean", alerts="integer", last_reason="string null", record=RECORD
)
KEYS = _make_object(total="integer", keys=_make_array(KEY))
HISTORY = _make_object(last_id="integer", records=_make_array(RECORD))
PREDICTION = _make_object(key="string null", n="integer", predictive=SUMMARY)
ARM = _make_object(
    key="string",
    n="integer",
    posterior=SUMMARY,
    quantity="string",
    best="string",
    baseline="string",
    decision={"enum": ["better", "worse", "equivalent", "inconclusive", None]},
    **dict.fromkeys(("estimate", "difference", "lift", "anytime_difference", "anytime_lift"), "object null"),
    misfit="string null",
    reason="string null",
    prob_best="number null",
    expected_loss="number null",
    e_value="number null",
)
ARMS = _make_array(ARM)
INCIDENTS = _make_array(
    _make_object(
        **dict.fromkeys(("id", "key_count"), "integer"),
        **dict.fromkeys(("started_at", "severity", "summary"), "string"),
        **dict.fromkeys(("streams", "keys", "alerts"), "array"),
        **dict.fromkeys(("ended_at", "resolution"), "string null"),
        common_labels="object",
        is_fleet_wide="boolean",
    )
)
ERROR = _make_object(detail="string")
ERRORS: dict[int | str, Schema] = {
    "4XX": describe_response(ERROR, "Rejected, and nothing has changed. Retry after 429."),
    503: describe_response(
        ERROR, "Overloaded, or the store cannot be written. Nothing has changed; try again."
    ),
}


def describe_options_request() -> Schema:
    schema = StreamOptions.model_json_schema()
    schema["properties"]["model"]["examples"] = list(MODEL_NAMES)
    example = {"model": "normal", "half_life": "1h"}
    return {"requestBody": {"content": {"application/json": {"schema": schema, "example": example}}}}


def describe_options_patch() -> Schema:
    schema = StreamOptions.model_json_schema()
    for option in schema["properties"].values():
        option.pop("default", None)  # an absent option is left unchanged
    return {
        "requestBody": {
            "content": {"application/json": {"schema": schema, "example": {"rules": ["above 100"]}}}
        }
    }


def describe_push_request(description: str, media_types: Sequence[str], encodings: Sequence[str]) -> Schema:
    """`encodings` starts with the protocol's default."""
    encoding = {"type": "string", "enum": list(encodings), "default": encodings[0]}
    content: Schema = {media_type: {} for media_type in media_types}
    return {
        "parameters": [{"name": "Content-Encoding", "in": "header", "schema": encoding}],
        "requestBody": {"required": True, "description": description, "content": content},
    }


def describe_events_request() -> Schema:
    idempotency_key = {"type": "string", "minLength": 1, "maxLength": MAX_IDEMPOTENCY_KEY_LENGTH}
    content = {
        "application/json": {
            "schema": {"anyOf": [EVENT, _make_array(EVENT)]},
            "example": {"value": 1.5, "key": "a"},
        },
        "application/x-ndjson": {"schema": {"type": "string", "description": "One event a line."}},
    }
    return {
        "parameters": [
            {"name": "records", "in": "query", "schema": {"type": "boolean", "default": False}},
            {"name": "dry_run", "in": "query", "schema": {"type": "boolean", "default": False}},
            {"name": "Idempotency-Key", "in": "header", "schema": idempotency_key},
        ],
        "requestBody": {"required": True, "content": content},
    }
