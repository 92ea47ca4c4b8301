"""OpenTelemetry metrics over HTTP, in Protobuf or JSON: https://opentelemetry.io/docs/specs/otlp/."""

from collections.abc import Iterable
from itertools import count
from typing import Any

import msgspec
from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2
from opentelemetry.proto.metrics.v1 import metrics_pb2

from stream.connectors.push.samples import (
    PushRequest,
    SampleKind,
    make_exponential_buckets,
    make_le_buckets,
)
from stream.core.errors import DataError

IGNORED_RESOURCE_PREFIXES = ("telemetry.", "os.", "process.command", "process.executable", "process.runtime")
"""Resource attributes that describe the software, and do not distinguish one series from another."""

SCALAR_ATTRIBUTE_TYPES = ("bool_value", "int_value", "double_value")


def decode_request(body: bytes, request: PushRequest, is_json: bool) -> None:
    """Add the data points of an uncompressed `ExportMetricsServiceRequest` to `request`. Raises `DataError`."""
    message = metrics_service_pb2.ExportMetricsServiceRequest()
    try:
        if is_json:
            json_format.Parse(body, message, ignore_unknown_fields=True)
        else:
            message.ParseFromString(body)
    except (DecodeError, json_format.ParseError, UnicodeError, RecursionError) as error:
        raise DataError(f"the body is not an OTLP metrics request: {str(error)[:200]}") from None
    for resource_metrics in message.resource_metrics:
        attributes = _read_attributes(resource_metrics.resource.attributes)
        labels = {
            name: value
            for name, value in attributes.items()
            if not name.startswith(IGNORED_RESOURCE_PREFIXES)
        }
        for metric in (metric for scope in resource_metrics.scope_metrics for metric in scope.metrics):
            if (data_type := metric.WhichOneof("data")) is None:
                continue
            data = getattr(metric, data_type)
            if metric.name not in request.metric_names:
                request.unmatched_count += len(data.data_points)
                continue
            for point in data.data_points:
                if not point.flags & metrics_pb2.DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK:
                    point_labels = labels | _read_attributes(point.attributes) | {"__name__": metric.name}
                    _add_point(request, data_type, data, point, point_labels)


def encode_response(rejected_count: int, reason: str, is_json: bool) -> bytes:
    response = metrics_service_pb2.ExportMetricsServiceResponse()
    if rejected_count:
        response.partial_success.rejected_data_points = rejected_count
        response.partial_success.error_message = reason
    return _serialize_message(response, is_json)


def encode_error(reason: str, is_json: bool) -> bytes:
    return _serialize_message(Status(message=reason), is_json)


def _serialize_message(message: Message, is_json: bool) -> bytes:
    return (
        json_format.MessageToJson(message, indent=None).encode()
        if is_json
        else bytes(message.SerializeToString())
    )


def _add_point(request: PushRequest, data_type: str, data: Any, point: Any, labels: dict[str, str]) -> None:
    name, series, time_ms = labels["__name__"], request.identify_series(labels), point.time_unix_nano / 1e6
    is_cumulative = (
        getattr(data, "aggregation_temporality", None) != metrics_pb2.AGGREGATION_TEMPORALITY_DELTA
    )
    if data_type == "histogram":
        buckets = make_le_buckets(point.explicit_bounds, point.bucket_counts)
        request.add_histogram(name, series, time_ms, buckets, is_cumulative)
    elif data_type == "exponential_histogram":
        sides = (zip(count(side.offset), side.bucket_counts) for side in (point.positive, point.negative))
        buckets = make_exponential_buckets(point.scale, point.zero_count, *sides)
        request.add_histogram(name, series, time_ms, buckets, is_cumulative)
    elif data_type == "summary":
        for entry in point.quantile_values:
            series = request.identify_series(labels | {"quantile": f"{entry.quantile:g}"})
            request.add_sample(name, "value", series, time_ms, entry.value)
    elif value_type := point.WhichOneof("value"):
        kind: SampleKind = "value"  # a cumulative sum that can decrease is a level, like a gauge
        if data_type == "sum" and (data.is_monotonic or not is_cumulative):
            kind = "cumulative_sum" if is_cumulative else "delta_sum"
        request.add_sample(name, kind, series, time_ms, float(getattr(point, value_type)))


def _read_attributes(attributes: Iterable[Any]) -> dict[str, str]:
    return {attribute.key: _format_attribute(attribute.value) for attribute in attributes if attribute.key}


def _format_attribute(value: Any) -> str:
    """Text stays as it is. Other values are written as JSON."""
    value_type = value.WhichOneof("value")
    if value_type in (None, "string_value"):
        return str(value.string_value)
    content = (
        getattr(value, value_type)
        if value_type in SCALAR_ATTRIBUTE_TYPES
        else json_format.MessageToDict(value)
    )
    return msgspec.json.encode(content).decode()
