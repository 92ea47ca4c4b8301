"""Prometheus remote write 1.0: https://prometheus.io/docs/specs/prw/remote_write_spec/."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from math import inf, isnan
from operator import attrgetter
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from stream.connectors.push.samples import (
    HistogramBucket,
    PushRequest,
    SeriesIdentity,
    make_exponential_buckets,
    make_le_buckets,
)
from stream.core.errors import DataError
from stream.core.values import format_value

SCHEMA = {
    "WriteRequest": {1: "repeated TimeSeries timeseries"},
    "UnparsedWriteRequest": {1: "repeated bytes timeseries"},
    "TimeSeries": {
        1: "repeated bytes labels",
        2: "repeated Sample samples",
        4: "repeated Histogram histograms",
    },
    "Label": {1: "string name", 2: "string value"},
    "Sample": {1: "double value", 2: "int64 timestamp"},
    "BucketSpan": {1: "sint32 offset", 2: "uint32 length"},
    "Histogram": {
        3: "double sum",
        4: "sint32 schema",
        6: "uint64 zero_count_int",
        7: "double zero_count_float",
        8: "repeated BucketSpan negative_spans",
        9: "repeated sint64 negative_deltas",
        10: "repeated double negative_counts",
        11: "repeated BucketSpan positive_spans",
        12: "repeated sint64 positive_deltas",
        13: "repeated double positive_counts",
        14: "int32 reset_hint",
        15: "int64 timestamp",
        16: "repeated double custom_values",
    },
}
"""The fields that are read, by their numbers in Prometheus' `prompb/types.proto`. Prometheus publishes no Python
package. `labels` holds serialized `Label` messages, so that a known series is recognized without parsing them."""

CUSTOM_BUCKETS_SCHEMA = -53
GAUGE_RESET_HINT = 3
BUCKET_SUFFIX = "_bucket"
SAMPLE_HEADER, ZERO_SAMPLE_HEADER = b"\x12\x10", b"\x12\x07"
"""The tag and length of a serialized item of `samples`: 16 bytes, or 7 if its value is zero and thus omitted."""

MAX_CACHED_SERIES = 500_000
MAX_CACHED_LABEL_BYTES = 1024


def _build_message_classes() -> dict[str, Any]:
    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="remote_write.proto", syntax="proto3")
    for message_name, fields in SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for number, declaration in fields.items():
            *modifiers, type_name, name = declaration.split()
            field = message.field.add(name=name, number=number)
            field.label = field_type.LABEL_REPEATED if modifiers else field_type.LABEL_OPTIONAL
            if type_name in SCHEMA:
                field.type, field.type_name = field_type.TYPE_MESSAGE, f".{type_name}"
            else:
                field.type = getattr(field_type, f"TYPE_{type_name.upper()}")
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


MESSAGE_CLASSES = _build_message_classes()


class _ParsedSeries(NamedTuple):
    name: str
    identity: SeriesIdentity
    histogram: tuple[str, SeriesIdentity, float] | None
    """For a bucket of a classic histogram: the histogram's name and identity, and the bucket's `le`."""


class RemoteWriteDecoder:
    """Caches the parsed labels of each series. It may be used from several threads."""

    def __init__(self) -> None:
        self._series_by_labels: dict[bytes, _ParsedSeries] = {}

    def decode(self, body: bytes, request: PushRequest) -> None:
        """Add the samples of an uncompressed `WriteRequest` to `request`. Raises `DataError`."""
        try:
            series_list = MESSAGE_CLASSES["UnparsedWriteRequest"].FromString(body).timeseries
            request.check_row_count(len(series_list))
            for name, (series, encoded_samples) in self._group_samples(series_list[:], request).items():
                samples = MESSAGE_CLASSES["TimeSeries"].FromString(b"".join(encoded_samples)).samples[:]
                if len(samples) != len(series):
                    raise DataError(f"a series of {format_value(name)} has a malformed sample")
                _add_samples(request, name, series, samples)
        except DecodeError as error:
            raise DataError(f"the body is not a remote write request: {error}") from None

    def _group_samples(
        self, series_list: list[bytes], request: PushRequest
    ) -> dict[str, tuple[list[_ParsedSeries], list[bytes]]]:
        """Return, by metric name, the series of each sample and the serialized samples. Adds native histograms."""
        time_series, get_cached = MESSAGE_CLASSES["TimeSeries"], self._series_by_labels.get
        names = {*request.metric_names, *(name + BUCKET_SUFFIX for name in request.histogram_names)}
        name_labels = {MESSAGE_CLASSES["Label"](name="__name__", value=x).SerializeToString() for x in names}
        groups = defaultdict[str, tuple[list[_ParsedSeries], list[bytes]]](lambda: ([], []))
        for data in series_list:
            # Prometheus sends each sample as a series of its own. Known labels and one sample need no parsing.
            offset = -18 if data[-18:-16] == SAMPLE_HEADER else -9 if data[-9:-7] == ZERO_SAMPLE_HEADER else 0
            if (parsed := get_cached(data[:offset])) and parsed.name in names:
                series, encoded_samples = groups[parsed.name]
                series.append(parsed)
                encoded_samples.append(data[offset:])
                continue
            message = time_series.FromString(data)
            if name_labels.isdisjoint(labels := message.labels[:]):
                request.unmatched_count += 1
                continue
            cache_key = time_series(labels=labels).SerializeToString()
            parsed = get_cached(cache_key) or self._parse_series(cache_key, labels, request)
            if sample_count := len(message.samples):
                series, encoded_samples = groups[parsed.name]
                request.check_row_count(len(series) + sample_count)
                series += [parsed] * sample_count
                encoded_samples.append(time_series(samples=message.samples).SerializeToString())
            for native in message.histograms if parsed.name in request.metric_names else ():
                is_cumulative = native.reset_hint != GAUGE_RESET_HINT
                request.add_histogram(
                    parsed.name, parsed.identity, native.timestamp, _get_buckets(native), is_cumulative
                )
        return groups

    def _parse_series(
        self, cache_key: bytes, serialized_labels: list[bytes], request: PushRequest
    ) -> _ParsedSeries:
        labels = {
            label.name: label.value for label in map(MESSAGE_CLASSES["Label"].FromString, serialized_labels)
        }
        if len(labels) < len(serialized_labels) or "" in labels:
            raise DataError(f"label names must be unique and not empty, got {format_value(labels)}")
        name, histogram = labels["__name__"], None
        if name.endswith(BUCKET_SUFFIX) and (upper_bound := _parse_bound(labels.get("le", ""))) is not None:
            base_name = name.removesuffix(BUCKET_SUFFIX)
            histogram = (
                base_name,
                request.identify_series(labels | {"__name__": base_name, "le": ""}),
                upper_bound,
            )
        parsed = _ParsedSeries(name, request.identify_series(labels), histogram)
        if len(self._series_by_labels) >= MAX_CACHED_SERIES:
            self._series_by_labels.clear()
        if len(cache_key) <= MAX_CACHED_LABEL_BYTES:
            self._series_by_labels[cache_key] = parsed
        return parsed


def _add_samples(request: PushRequest, name: str, series: list[_ParsedSeries], samples: list[Any]) -> None:
    times_ms, values = (list(map(attrgetter(field), samples)) for field in ("timestamp", "value"))
    if name in request.metric_names:
        request.add_samples(name, "value", list(map(attrgetter("identity"), series)), times_ms, values)
    if name.endswith(BUCKET_SUFFIX) and name.removesuffix(BUCKET_SUFFIX) in request.histogram_names:
        for (_, _, histogram), time_ms, count in zip(series, times_ms, values, strict=True):
            if histogram:
                request.add_histogram(
                    *histogram[:2], time_ms, [(-inf, histogram[2], count)], is_cumulative=True
                )


def _parse_bound(text: str) -> float | None:
    try:
        return None if isnan(bound := float(text)) else bound
    except ValueError:
        return None


def _get_buckets(histogram: Any) -> list[HistogramBucket]:
    if isnan(histogram.sum) and not histogram.positive_spans:  # a staleness marker
        return []
    positive = _expand_spans(histogram.positive_spans, histogram.positive_deltas, histogram.positive_counts)
    if histogram.schema == CUSTOM_BUCKETS_SCHEMA:
        counts, bounds = dict(positive), histogram.custom_values
        return make_le_buckets(bounds, (counts.get(index, 0.0) for index in range(len(bounds) + 1)))
    negative = _expand_spans(histogram.negative_spans, histogram.negative_deltas, histogram.negative_counts)
    return make_exponential_buckets(
        histogram.schema,
        histogram.zero_count_int or histogram.zero_count_float,
        # Prometheus indexes a bucket by its upper bound, and OTLP by its lower bound.
        *(((index - 1, count) for index, count in entries) for entries in (positive, negative)),
    )


def _expand_spans(
    spans: Sequence[Any], deltas: Sequence[int], counts: Sequence[float]
) -> Iterator[tuple[int, float]]:
    """Yield `(index, count)`. An integer histogram stores each count as the difference from the previous one."""
    if (length := sum(span.length for span in spans)) != len(deltas or counts):
        raise DataError(f"a histogram's spans cover {length} buckets, but it has {len(deltas or counts)}")
    values: Iterable[float] = accumulate(deltas) if deltas else iter(counts)
    index = 0
    for span in spans:
        index += span.offset
        yield from zip(range(index, index + span.length), values, strict=False)
        index += span.length
