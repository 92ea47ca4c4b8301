"""Validates events against a stream's options and schema, without changing the stream."""

import time
from collections.abc import Iterator
from itertools import product
from typing import Any

import msgspec
import polars as pl

from stream.core.errors import StreamError
from stream.service.durable_stream import DurableStream
from stream.service.group_commit import CommitGroup, IngestResult, WriteRequest
from stream.service.state.stream_state import StreamState

EXAMPLE_COVARIATES = {"trials": 10, "exposure": 1, "sd": 0.5}


def validate_request(stream: DurableStream, request: WriteRequest) -> IngestResult:
    """Return the result that `request` would have if the stream had no keys. Blocks while it is processed."""
    state = StreamState(stream.options, history_limit=1)
    state.event_schema = stream.state.event_schema
    CommitGroup([request]).process(state, time.time(), [])
    if request.error:
        raise request.error
    return request.result


def find_example_event(stream: DurableStream) -> dict[str, Any] | None:
    """Return an event that the stream would accept, or None if no candidate is valid."""
    for event in _generate_candidates(stream):
        try:
            posted = stream.decoder.decode(msgspec.json.encode(event), False)
            if validate_request(stream, WriteRequest(posted.events, len(posted.events), posted)).accepted:
                return event
        except StreamError:
            continue
    return None


def _generate_candidates(stream: DurableStream) -> Iterator[dict[str, Any]]:
    traits, options, schema = stream.model.traits, stream.model.options, stream.state.event_schema
    event: dict[str, Any] = {"key": "web-1"}
    if schema.get("time") == pl.Float64:
        event["time"] = max(stream.state.engine.watermark, 0.0)
    if traits.takes not in ("flag", "vector"):
        names = [name for name in traits.covariates if name == "trials" or name not in options]
        event |= {name: EXAMPLE_COVARIATES[name] for name in names if name in EXAMPLE_COVARIATES}

    # A vector's length can come from the schema, the options or the prior, which may include an intercept.
    prior = options.get("prior")
    prior_lengths = (
        [len(value) for value in prior.values() if isinstance(value, list | tuple)]
        if isinstance(prior, dict)
        else []
    )
    lengths = [dtype.size for dtype in schema.values() if isinstance(dtype, pl.Array)]
    lengths += [options.get("dimension") or 0, *prior_lengths, *(length - 1 for length in prior_lengths), 2]
    vectors = [list(range(1, length + 1)) for length in dict.fromkeys(lengths) if length]

    values_by_type: dict[str, list[Any]] = {
        "flag": [1],
        "number": [3, 1, 2 * options.get("minimum", 0)],
        "label": [*_get_prior_labels(prior), "red"],
        "vector": vectors,
    }
    values = values_by_type[traits.takes]
    if stream.options.success is not None:
        values = [stream.options.success]
    features = [{"features": vector} for vector in vectors] if "features" in traits.covariates else [{}]
    return ({"value": value, **event, **extra} for value, extra in product(values, features))


def _get_prior_labels(prior: Any) -> list[str]:
    alpha = prior.get("alpha") if isinstance(prior, dict) else None
    return list(alpha)[:1] if isinstance(alpha, dict) else []
