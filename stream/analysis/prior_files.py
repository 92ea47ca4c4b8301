"""Priors that come from files: a saved posterior, or an empirical prior from the keys of a log."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Unpack

import msgspec
import polars as pl

from stream.analysis.options import AnalysisKeywords, parse_source_options
from stream.core.errors import DataError, UsageError
from stream.core.options import expand_options
from stream.core.values import format_value
from stream.engine.engine import Engine
from stream.engine.options import Settings
from stream.families.inspection import is_logarithmic, replace_prior, require_family
from stream.io.pipeline import BadRowCollector, BadRowHandler, Pipeline
from stream.io.readers import InputOptions, read_batches
from stream.io.state_file import load_engine
from stream.priors.empirical import from_peers
from stream.priors.factory import build_prior
from stream.updaters.factory import ModelLike

EMPIRICAL = "empirical"
_FILE_NAME = re.compile(r"[^=,%{]*\.[a-z]{2,8}")
_STATE_HEADER = b"bayes-stream state "


def resolve_prior(text: str, model: Any, columns: InputOptions, source: Any = None, **reading: Any) -> Any:
    """Return the model with the prior that `--prior` names. Besides the forms of `prior=`, that may be

    - `FILE` or `FILE#KEY`: a saved state, or records;
    - `empirical:FILE`: the keys of a saved state, or of a log with these `columns`;
    - `empirical`: the keys of `source`, which is read twice.
    """
    family = require_family(model, "--prior")
    prefix, _, suffix = text.partition(":")
    if prefix.strip().lower() == EMPIRICAL:
        data_path = suffix or source
        if not (isinstance(data_path, str) and os.path.isfile(data_path)):  # noqa: PTH113 (Path raises on long names)
            raise UsageError(f"an empirical prior needs a file of past data, as in {EMPIRICAL}:history.csv")
        return replace_prior(model, _fit_prior_to_source(data_path, model, columns, **reading))
    if text.strip().lower() not in family.priors:
        for path, key in ((text, None), text.partition("#")[::2]):
            if os.path.isfile(path):  # noqa: PTH113
                return replace_prior(model, load_saved_prior(path, model, key))
        if _FILE_NAME.fullmatch(path):
            raise UsageError(f"there is no file {format_value(path)} to take the prior from")
    return replace_prior(model, build_prior(family, text))


@expand_options
def empirical_prior(source: Any, model: ModelLike, **options: Unpack[AnalysisKeywords]) -> Any:
    """Return the empirical Bayes prior for the keys of a log, to pass as `prior=`. See `priors.from_peers`.

    Args:
        source: A file or a table, as for `replay`, or a saved state.
        model: A model of one family, or its name. Its own prior has no effect.

    >>> table = {"shop": list("abcdef"), "sales": [2, 9, 14, 5, 21, 8]}
    >>> round(empirical_prior(table, "binomial", key="shop", value="sales", trials=100).mean, 2)
    0.1
    """
    given: dict[str, Any] = dict(options)
    timezone, skip_bad = given.pop("timezone", None), given.pop("skip_bad", False)
    source, model, input_options = parse_source_options(source, model, given, timezone)
    bad_rows = BadRowCollector()
    prior = _fit_prior_to_source(source, model, input_options, bad_rows if skip_bad else None, timezone)
    bad_rows.log_warning("the prior omits bad rows")
    return prior


def _fit_prior_to_source(
    source: Any,
    model: Any,
    columns: InputOptions,
    on_bad: BadRowHandler = None,
    timezone: str | None = None,
    settings: Settings | None = None,
) -> Any:
    family = require_family(model, "empirical Bayes")
    if isinstance(source, str | os.PathLike) and _is_state_file(source):
        engine = _load_compatible_engine(source, model)
        return build_prior(family, from_peers(engine.updater, _iterate_states(engine)))
    if columns.key is None:
        raise UsageError("an empirical prior learns from the keys of a log, so name their column (--key)")
    pipeline = Pipeline.for_states(model, columns, on_bad, timezone, settings)
    for batch in read_batches(source, columns, pipeline.traits):
        pipeline.process_batch(batch)
    pipeline.finish()
    return from_peers(pipeline.engine.updater, _iterate_states(pipeline.engine))


def _iterate_states(engine: Engine) -> Iterator[Any]:
    return map(engine.get_state, engine.keys)


def load_saved_prior(path: str | os.PathLike[str], model: Any, key: str | None = None) -> Any:
    """Return the last posterior in a saved state or a file of records, as a prior. With several keys, name one."""
    family = require_family(model, "a prior")
    if _is_state_file(path):
        engine = _load_compatible_engine(path, model)
        state = engine.get_state(_select_key(path, engine.keys, key))
        return build_prior(family, engine.updater.posterior(state))
    try:
        last = {record.get("key"): record for record in _read_records(Path(path))}
    except (msgspec.DecodeError, RecursionError, TypeError, ValueError, pl.exceptions.PolarsError) as error:
        cause = str(error).partition("\n")[0]
        raise DataError(
            f"{format_value(os.fspath(path))} is neither a saved state nor records: {cause}"
        ) from None
    record = last[_select_key(path, last, key)]
    summary = record.get("posterior") or record.get("prior")
    if not (isinstance(summary, dict) and isinstance(summary.get("params"), dict)):
        raise DataError(f"the records in {format_value(os.fspath(path))} have no posterior.params")
    return build_prior(
        family, {**summary, "params": {name: _to_label_mapping(x) for name, x in summary["params"].items()}}
    )


def _is_state_file(path: str | os.PathLike[str]) -> bool:
    if not os.path.isfile(path):  # noqa: PTH113
        return False
    with Path(path).open("rb") as file:
        return file.read(len(_STATE_HEADER)) == _STATE_HEADER


def _load_compatible_engine(path: str | os.PathLike[str], model: Any) -> Engine:
    engine = load_engine(path)
    require_family(engine.updater, "a prior from a saved state")
    if is_logarithmic(engine.updater) != is_logarithmic(model):
        raise UsageError(
            f"{format_value(os.fspath(path))} holds a {engine.model_name} model, which is on another scale"
        )
    return engine


def _select_key(path: str | os.PathLike[str], keys: Any, key: str | None) -> Any:
    if key in keys:
        return key
    if key is None and len(keys) == 1:
        return next(iter(keys))
    name = os.fspath(path)
    if not keys:
        raise DataError(f"{format_value(name)} holds no posterior")
    raise UsageError(
        f"{format_value(name)} has the keys {format_value(list(keys))}: "
        f"choose one, as in {format_value(name + '#KEY')}, "
        f"or learn from them all with {format_value(f'{EMPIRICAL}:{name}')}"
    )


def _read_records(path: Path) -> Iterator[dict[str, Any]]:
    extension = path.suffix.lower()
    if extension == ".parquet":
        yield from _collect_last_records(pl.scan_parquet(path, glob=False))
    elif extension in (".csv", ".tsv"):
        table = pl.scan_csv(
            path, separator="," if extension == ".csv" else "\t", infer_schema=False, glob=False
        )
        prefix = "posterior.params."
        if not any(name.startswith(prefix) for name in table.collect_schema()):
            raise ValueError(f"its rows have no {prefix}* columns under the header that --output writes")
        for row in _collect_last_records(table):
            params = {name.removeprefix(prefix): x for name, x in row.items() if name.startswith(prefix)}
            if any("." in name for name in params):
                raise ValueError(
                    "CSV does not keep the shapes of vectors; use a state, JSON Lines or Parquet"
                )
            numbers = {name: msgspec.json.decode(text or "null") for name, text in params.items()}
            yield {
                "key": row.get("key"),
                "posterior": {"family": row.get("posterior.family"), "params": numbers or None},
            }
    else:
        decoder = msgspec.json.Decoder(dict[str, Any])
        with path.open("rb") as file:
            yield from (decoder.decode(line) for line in file if line.strip())


def _collect_last_records(records: pl.LazyFrame) -> list[dict[str, Any]]:
    has_keys = "key" in records.collect_schema()
    return (
        (records.filter(pl.col("key").is_last_distinct()) if has_keys else records.tail(1))
        .collect()
        .to_dicts()
    )


def _to_label_mapping(param: Any) -> Any:
    """Tables of records spell a mapping as a list of label and value."""
    if isinstance(param, list) and all(isinstance(x, dict) and set(x) == {"label", "value"} for x in param):
        return {str(entry["label"]): entry["value"] for entry in param}
    return param
