"""The public functions, and validation of the options that cannot be distributed."""

from numbers import Integral
from typing import Any, Unpack

from pyspark.sql import DataFrame

from stream.core.errors import UsageError
from stream.core.family import Family
from stream.core.frozen import replace
from stream.core.options import expand_options
from stream.core.timestamps import get_timezone
from stream.core.updater import Updater
from stream.core.values import format_value
from stream.engine.options import TableKeywords
from stream.engine.updater_adapter import to_in_place_model
from stream.io.options import InputKeywords
from stream.io.pipeline import split_options
from stream.spark import batch, merging, streaming
from stream.spark.plan import ExecutionPlan, make_portable
from stream.spark.reader import create_reader
from stream.spark.tally import RowErrorHandler, Tally
from stream.updaters.factory import extract_model

MAX_HASH_BUCKETS = 1 << 20
NO_KEY_LIMIT = 2**31 - 1

_WATERMARK_REASON = "it needs one clock, a watermark over all keys, which executors do not share"
UNSUPPORTED_OPTIONS = {
    "silence": _WATERMARK_REASON,
    "expire": _WATERMARK_REASON,
    "max_keys": "which keys came first depends on a global event order, which executors do not share",
    "state": "a streaming query keeps its state in its checkpointLocation",
}
MERGED_FIELDS = ("key", "n", "posterior", "prob_above")


class SparkKeywords(TableKeywords, InputKeywords):
    """The options of `stream.replay` that describe the model, the columns and the records."""


@expand_options
def replay(
    events: DataFrame,
    model: str | Updater[Any] = "auto",
    *,
    order: str | None = None,
    final: bool = False,
    alerts_only: bool = False,
    skip_bad: bool = False,
    tally: Tally | None = None,
    hash_buckets: int = 64,
    **options: Unpack[SparkKeywords],
) -> DataFrame:
    """Return the records that `stream.replay` would give, for a batch or streaming DataFrame.

    `silence`, `expire` and `max_keys` are not supported, since executors share no watermark or event order.

    Args:
        events: One row for each event.
        model: A model name, or a model.
        order: The numeric or timestamp column that orders each key's events. Defaults to the `time` column.
        final: Return only each key's last record. Batch only.
        alerts_only: Return only the records that open or resolve an alert.
        skip_bad: Skip invalid rows instead of failing the job.
        tally: Receives the counts of skipped rows. Not available on Spark Connect.
        hash_buckets: The number of key groups in a streaming query's state. The checkpoint fixes it.

    Example::

        records = stream.spark.replay(events, "lognormal", value="duration", key="endpoint", time="at")
        records.where("alert").show()
    """
    if order is None and options.get("time") is None:
        raise UsageError("Spark's rows have no order of their own, so name a column with order= or time=")
    if not isinstance(hash_buckets, Integral) or not 1 <= hash_buckets <= MAX_HASH_BUCKETS:
        raise UsageError(
            f"hash_buckets must be an integer from 1 to {MAX_HASH_BUCKETS:,}, got {format_value(hash_buckets)}"
        )
    remaining = dict(options)
    frame, plan = _build_plan(
        events, _resolve_model(model, remaining), order, skip_bad, tally, remaining, alerts_only, final
    )
    if not frame.isStreaming:
        return batch.replay_batch(frame, plan)
    if final:
        raise UsageError("a stream has no final records")
    return streaming.replay_stream(frame, plan, int(hash_buckets))


@expand_options
def posteriors(
    events: DataFrame,
    model: str | Updater[Any],
    *,
    skip_bad: bool = False,
    tally: Tally | None = None,
    **options: Unpack[SparkKeywords],
) -> DataFrame:
    """Return each key's `n` and final `posterior`, by merging the sufficient statistics of all partitions.

    No event is shuffled, so all executors share the work of a hot key.

    Args:
        events: A batch DataFrame with one row for each event.
        model: A conjugate family or its name. Order-dependent models need `replay(..., final=True)`.
        skip_bad: Skip invalid rows instead of failing the job.
        tally: Receives the counts of skipped rows. Not available on Spark Connect.

    Example::

        rates = stream.spark.posteriors(events, "bernoulli", value="failed", key="endpoint")
    """
    remaining = dict(options)
    model = _resolve_model(model, remaining)
    advice = "use stream.spark.replay with final=True"
    if not isinstance(model, Family):
        raise UsageError(f"{model!r} depends on the order of events, so its summaries do not merge; {advice}")
    for name in ("order", "counter", "bucket", "rules"):
        if options.get(name):
            raise UsageError(f"merged summaries have no order, so they cannot use {name}; {advice}")
    fields = options.get("fields") or MERGED_FIELDS[: 3 + (options.get("threshold") is not None)]
    frame, plan = _build_plan(events, model, None, skip_bad, tally, remaining | {"fields": fields})
    if frame.isStreaming:
        raise UsageError("a stream has no final posteriors; use stream.spark.replay")
    for name in plan.settings.fields or ():
        if name.partition(".")[0] not in MERGED_FIELDS:
            raise UsageError(
                f"merged summaries give {', '.join(MERGED_FIELDS)}; for {format_value(name)}, {advice}"
            )
    return merging.compute_posteriors(frame, plan)


def _resolve_model(model: Any, options: dict[str, Any]) -> Any:
    return extract_model(model, options, options.get("timezone")) if isinstance(model, str) else model


def _build_plan(
    events: DataFrame,
    model: Any,
    order: str | None,
    skip_bad: bool,
    tally: Tally | None,
    options: dict[str, Any],
    alerts_only: bool = False,
    final: bool = False,
) -> tuple[DataFrame, ExecutionPlan]:
    if not isinstance(events, DataFrame):
        raise UsageError(
            f"events must be a Spark DataFrame, not a {type(events).__name__}; see stream.replay"
        )
    for name, reason in UNSUPPORTED_OPTIONS.items():
        if options.get(name) is not None:
            raise UsageError(f"{name} cannot be used on Spark: {reason}")
    in_place_model = to_in_place_model(model)
    traits = in_place_model.traits
    if timezone := options.get("timezone"):
        get_timezone(timezone)
        traits = replace(traits, timezone=timezone)
    columns, settings = split_options(options | {"max_keys": NO_KEY_LIMIT})
    if columns.time is None and (traits.needs_time or settings.needs_time):
        raise UsageError("these options run on event time, so name the time column with time=")
    fields = settings.fields or ()
    if "row" in fields:
        raise UsageError("the field row is not available on Spark, where rows have no index")
    frame, reader = create_reader(events, columns, in_place_model, traits, order, "labels" in fields)
    row_error_handler = RowErrorHandler.create(events.sparkSession, skip_bad, tally)
    return frame, ExecutionPlan(make_portable(model), settings, reader, row_error_handler, alerts_only, final)
