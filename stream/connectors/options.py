"""The options of sources and webhooks, declared once for the command line and the service's config file."""

from collections.abc import Mapping
from datetime import date, datetime
from typing import Annotated, Any, TypedDict

from stream.core.options import Option
from stream.core.timestamps import parse_duration

DEFAULT_MAX_ALERT_AGE = "1h"


class KafkaKeywords(TypedDict, total=False):
    partitions: Annotated[
        str | int | list[int | str] | None, Option("Read only these partitions of the topic.", "N,N-M")
    ]
    partitioner: Annotated[
        str | None, Option("The producers' hash of keys: murmur2 (Java), crc32 or fnv1a.", "NAME")
    ]


class PrometheusKeywords(TypedDict, total=False):
    query: Annotated[
        str | None, Option("The query. Each series is a key, unless `key` names labels.", "PROMQL")
    ]
    step: Annotated[str | None, Option("The time between events.", "DURATION", default="1m")]
    since: Annotated[
        str | float | datetime | date | None,
        Option("Backfill from a date, a Unix time, or a duration ago such as 7d.", "TIME"),
    ]
    until: Annotated[
        str | float | datetime | date | None,
        Option("Stop at this time; `now` stops after the backfill.", "TIME"),
    ]
    delay: Annotated[
        str | float | None, Option("How long samples may take to be stored.", "DURATION", default="10s")
    ]


class LiveSourceKeywords(KafkaKeywords, PrometheusKeywords, total=False):
    """The options of a live source, apart from its location, its columns and its client."""

    dead_letters: Annotated[
        str | None, Option("Append bad events to this file.", "FILE", default="a file beside the state")
    ]


class ClientKeywords(TypedDict, total=False):
    url: Annotated[str | None, Option("The server's address.", "URL")]
    options: Annotated[Mapping[str, Any] | None, Option("Settings of the client library.", "NAME=VALUE")]


class SourceTableKeywords(LiveSourceKeywords, ClientKeywords, total=False):
    """A stream's `source` table in the config file, which also takes the input options."""

    path: Annotated[str | None, Option("The file to tail, in place of `url`.", "FILE")]


class SinkTableKeywords(ClientKeywords, total=False):
    """A stream's `sink` table in the config file."""

    alerts_only: Annotated[bool | None, Option("Send only alerts and their resolutions.")]


class WebhookKeywords(TypedDict, total=False):
    max_alert_age: Annotated[
        str | None,
        Option(
            "An older alert is not sent to a webhook unless it is still firing.",
            "DURATION",
            default=DEFAULT_MAX_ALERT_AGE,
        ),
    ]


def parse_max_alert_age(value: str | None) -> float:
    """Return the option `max_alert_age` in seconds."""
    return parse_duration(DEFAULT_MAX_ALERT_AGE if value is None else value, "max_alert_age")
