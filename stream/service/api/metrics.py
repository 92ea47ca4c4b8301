"""`/metrics`: each key's latest record, for a bounded number of keys, and the service's own health."""

import asyncio
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import polars as pl
from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stream.core.labels import METRIC_NAME_LABEL
from stream.service.api.listings import rank_keys
from stream.service.durable_stream import DurableStream
from stream.service.errors import OverloadedError
from stream.service.service import Service
from stream.service.storage import outbox

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

RESERVED_LABELS = ("stream", "key", "le", "quantile")

SUMMARY_STATISTICS = {"mean": "Mean", "sd": "Standard deviation", "low": "Lower bound", "high": "Upper bound"}
RECORD_METRICS = {
    **{
        f"posterior.{part}": f"{statistic} of the posterior of the main parameter."
        for part, statistic in SUMMARY_STATISTICS.items()
    },
    **{
        f"predictive.{part}": f"{statistic} of the predictive for the next value."
        for part, statistic in SUMMARY_STATISTICS.items()
    },
    "value": "The latest value.",
    "surprise": "The latest value's surprise.",
    "prob_above": "Posterior probability that the main parameter is above the threshold.",
}
STREAM_METRICS: dict[str, tuple[str, Callable[[DurableStream], float]]] = {
    "events_total": ("Events processed.", lambda stream: stream.counts.events),
    "rejected_events_total": (
        "Events rejected since the service started.",
        lambda stream: stream.rejected_event_count,
    ),
    "duplicate_samples_total": (
        "Pushed samples that were skipped as repeats since the service started.",
        lambda stream: stream.duplicate_sample_count,
    ),
    "late_events_total": (
        "Events whose time precedes that of an earlier event.",
        lambda stream: stream.counts.late,
    ),
    "alerts_total": ("Alerts raised.", lambda stream: stream.counts.alerts),
    "keys": ("Number of keys.", lambda stream: stream.counts.keys),
    "alerting_keys": ("Keys that are alerting.", lambda stream: len(stream.state.active_alerts.active_keys)),
    "waiting_events": (
        "Events that have arrived and are not yet on disk.",
        lambda stream: stream.pending_event_count,
    ),
    "compiled": ("Whether the model runs compiled.", lambda stream: stream.state.engine.jit.is_compiled),
}


class MetricCollector(Collector):
    def __init__(self) -> None:
        self._families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}

    def add(self, name: str, description: str, value: float, /, **labels: str) -> None:
        if name not in self._families:
            metric_type = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            self._families[name] = metric_type(f"bayes_stream_{name}", description)
        self._families[name].add_sample(f"bayes_stream_{name}", labels, float(value))

    def collect(self) -> Iterator[Metric]:
        yield from self._families.values()


async def render_metrics(service: Service) -> bytes:
    collector = MetricCollector()
    _add_service_metrics(collector, service)
    streams = sorted(service.streams.values(), key=lambda stream: stream.counts.keys)
    remaining_count = service.config.limits.metric_keys
    # Small streams go first, so that their unused quota passes to the larger ones.
    for index, stream in enumerate(streams):
        total, keys = await asyncio.to_thread(rank_keys, stream, remaining_count // (len(streams) - index))
        collector.add(
            "omitted_keys", "Keys omitted from these metrics.", total - len(keys), stream=stream.name
        )
        remaining_count -= len(keys)
        with suppress(OverloadedError):  # the stream needs recovery, which must not fail the whole scrape
            await asyncio.to_thread(
                _add_key_metrics, collector, stream, await stream.get_latest_records(keys)
            )
    text = await asyncio.to_thread(generate_latest, collector)
    return generate_latest(service.registry) + text + generate_latest(ProcessCollector(registry=None))


def _add_service_metrics(collector: MetricCollector, service: Service) -> None:
    database, add = service.database, collector.add
    add("streams", "Number of streams.", len(service.streams))
    add("subscribers", "Open event streams.", service.subscriber_count)
    add("store_bytes", "Size of the store on disk.", database.size_bytes)
    add("store_commits_total", "Transactions committed.", database.commit_count)
    add("store_failures_total", "Transactions that failed.", database.failure_count)
    add("store_failing", "Whether the last transaction failed.", database.is_failing)
    for name in service.streams | service.stream_errors:
        description = "Whether the stream's config table or stored state is unusable."
        add("stream_error", description, name in service.stream_errors, stream=name)
    for status, count in service.error_counts.items():
        add("refused_requests_total", "Error responses, by status.", count, status=str(status))
    for label in service.webhooks.targets:
        add(
            "webhook_waiting",
            "Alerts not yet delivered.",
            outbox.count_pending(database.reader, label),
            webhook=label,
        )
        for result in ("delivered", "failed", "dropped", "expired"):
            count = service.webhooks.result_counts[label, result]
            add("webhook_messages_total", "Deliveries, by result.", count, webhook=label, result=result)
    for stream in service.streams.values():
        for name, (description, get_value) in STREAM_METRICS.items():
            add(name, description, get_value(stream), stream=stream.name)


def _add_key_metrics(collector: MetricCollector, stream: DurableStream, latest: pl.DataFrame) -> None:
    if latest.is_empty():
        return
    active_alerts = stream.state.active_alerts
    latest_keys = latest["key"].to_list()
    columns: dict[str, tuple[str, Iterable[float | None]]] = {
        "key_events_total": ("The key's events.", latest["n"]),
        "key_alerts_total": (
            "The key's alerts.",
            [active_alerts.by_key.get(key, (0,))[0] for key in latest_keys],
        ),
        "alerting": (
            "Whether the key is alerting.",
            [key in active_alerts.active_keys for key in latest_keys],
        ),
        **{
            path.replace(".", "_"): (description, _get_numeric_field(latest, path))
            for path, description in RECORD_METRICS.items()
        },
    }
    label_sets = [
        _export_labels(stream.state.engine.get_labels(key)) | {"stream": stream.name, "key": key or ""}
        for key in latest_keys
    ]
    for name, (description, values) in columns.items():
        for labels, value in zip(label_sets, values, strict=False):
            if value is not None:
                collector.add(name, description, value, **labels)


def _export_labels(labels: dict[str, str]) -> dict[str, str]:
    """Rename the labels whose names Prometheus' text format forbids, or that would collide with other labels."""
    exported: dict[str, str] = {}
    for name, value in labels.items():
        name = "metric_name" if name == METRIC_NAME_LABEL else re.sub(r"\W", "_", name, flags=re.ASCII)
        while name in RESERVED_LABELS or name in exported or name.startswith("__") or name[0].isdigit():
            name = f"exported_{name}"
        exported[name] = value
    return exported


def _get_numeric_field(records: pl.DataFrame, path: str) -> list[float | None]:
    """Empty if the field is not selected, or holds labels or vectors."""
    name, _, part = path.partition(".")
    column = records.get_column(name, default=None)
    if part and column is not None:
        column = column.struct.unnest().get_column(part, default=None)
    return column.to_list() if column is not None and column.dtype == pl.Float64 else []
