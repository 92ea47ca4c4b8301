"""Limits on the service's memory. Those in `ServiceLimits` can be set in the config file's `[limits]`."""

from pydantic import BaseModel, ConfigDict, PositiveInt


class ServiceLimits(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    body_bytes: PositiveInt = 32 << 20
    request_events: PositiveInt = 500_000
    streams: PositiveInt = 1000
    subscribers: PositiveInt = 500
    waiting_events: PositiveInt = 1_000_000
    """Events of one stream that have arrived and are not yet on disk."""

    waiting_bytes: PositiveInt = 128 << 20
    """Total size of the request bodies that await a response."""

    history: PositiveInt = 100_000
    """Records of each stream that are kept for subscribers to resume from, and for charts."""

    metric_keys: PositiveInt = 5000
    """Keys in /metrics, shared among the streams."""


MAX_JSON_DEPTH = 32
MAX_OPTIONS_BYTES = 1 << 20
MAX_NAME_LENGTH = 128
MAX_KEY_LENGTH = 1024
MAX_MUTES = 1000
MAX_MUTE_KEYS = 10_000
MAX_VECTOR_LENGTH = 10_000
MAX_RECORD_NUMBERS = 20_000_000
MAX_RECORD_CATEGORIES = 100_000
"""Per request. Each label or vector component needs its own quantile computation."""

MAX_EMPTY_BUCKETS = 100_000
MAX_BUCKETS_PER_TICK = 10_000
"""A tick closes about this many buckets, so that it does not block events for long."""

MAX_IDEMPOTENCY_KEY_LENGTH = 255
BODY_TIMEOUT_SECONDS = 60.0
HISTORY_BYTES_PER_RECORD = 400
"""The history of wide records is shortened to at most `history` times this many bytes."""
