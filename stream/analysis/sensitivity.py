"""One log under several priors."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import combinations
from typing import Any, Unpack

import numpy as np
import polars as pl

from stream.analysis.batch_splitting import split_into_stages
from stream.analysis.options import AnalysisKeywords, parse_source_options
from stream.core.distribution import Distribution, get_tail_probability
from stream.core.errors import UsageError
from stream.core.event import Key
from stream.core.options import expand_options
from stream.core.validation import require_finite
from stream.core.values import format_value
from stream.engine.records.summary import to_json_value
from stream.families.inspection import replace_prior, require_family
from stream.information import total_variation
from stream.io.pipeline import BadRowCollector, BadRowHandler, Pipeline
from stream.io.readers import read_batches
from stream.priors.factory import build_prior
from stream.updaters.factory import ModelLike, PriorLike

MAX_PRIOR_COUNT = 20
FINAL_ONLY_INTERVAL = 10**14
"""As `every`, it leaves only each key's last row."""

DEFAULT_REPORT_COUNTS = [digit * 10**power for power in range(16) for digit in (1, 2, 5)]
POSTERIOR_SUMMARY_TYPE = pl.Struct(dict.fromkeys(("mean", "low", "high"), pl.Float64))


@expand_options
def sensitivity(
    source: Any,
    model: ModelLike,
    priors: Iterable[PriorLike] | Mapping[str, PriorLike],
    *,
    every: int | None = None,
    level: float = 0.95,
    on_bad: BadRowHandler = None,
    **options: Unpack[AnalysisKeywords],
) -> pl.DataFrame:
    """Return how far apart the posteriors under `priors` are, after each key's events 1, 2, 5, 10 ... and its last.

    Args:
        source: A file, an array or a table, as for `replay`.
        model: A model of one family, or its name.
        priors: From 2 to 20 values of `prior=`, in a list or by name.
        every: Report after every so many events instead.
        level: The probability of the intervals.
        on_bad: Called with each bad row, which is then skipped.

    The result has the columns `key`, `n` and:

    - `posteriors`: under each prior, the main parameter's `mean`, `low` and `high`;
    - `gap`: the largest difference between two means;
    - `distance`: the largest total variation, which is the most that two disagree on any probability;
    - `kl`: the largest KL divergence, of all the parameters together, in nats.

    >>> table = sensitivity([1, 0, 1, 1, 0] * 20, "bernoulli", ["flat", "alpha=2,beta=8"])
    >>> table["n"].to_list(), table["distance"].round(2).to_list()[::3]
    ([1, 2, 5, 10, 20, 50, 100], [0.7, 0.55, 0.28])
    """
    tail = get_tail_probability(level)
    if every is not None and require_finite(every, "every", 0.0, 1e15) % 1.0:
        raise UsageError(f"every must be an integer number of events, got {format_value(every)}")
    given: dict[str, Any] = dict(options)
    timezone, skip_bad = given.pop("timezone", None), given.pop("skip_bad", False)
    source, model, input_options = parse_source_options(source, model, given, timezone)
    models, bad_rows = _build_models(model, priors), BadRowCollector()
    on_bad = on_bad or (bad_rows if skip_bad else None)
    # Every pipeline rejects the same rows, so only the first reports them.
    handlers = [on_bad, *[on_bad and (lambda row: None)] * (len(models) - 1)]
    pipelines = [
        Pipeline.for_states(each, input_options, handler, timezone)
        for each, handler in zip(models.values(), handlers, strict=True)
    ]
    engines = [pipeline.engine for pipeline in pipelines]
    rows: dict[Key, dict[int, dict[str, Any]]] = {}

    @lru_cache(4096)  # keys with few counts often have the same ones
    def compare_states(*states: Any) -> dict[str, Any]:
        pairs = zip(engines, states, strict=True)
        posteriors = (p.updater.posterior(state) for p, state in pairs)
        return _measure_disagreement(dict(zip(models, posteriors, strict=True)), tail)

    def record_rows(keys: Iterable[Key]) -> None:
        for key in keys:
            if key in engines[0].keys:
                n = engines[0].get_event_count(key)
                rows.setdefault(key, {})[n] = compare_states(*(each.get_state(key) for each in engines))

    def get_stage(row_indexes: Any) -> Any:
        return (
            np.searchsorted(DEFAULT_REPORT_COUNTS, row_indexes, "right")
            if every is None
            else row_indexes // int(every)
        )

    for part, completed in split_into_stages(
        read_batches(source, input_options, pipelines[0].traits), get_stage
    ):
        for pipeline in pipelines:
            pipeline.process_batch(part)
        record_rows(completed)
    record_rows(engines[0].keys)
    bad_rows.log_warning("bad rows were skipped")
    family = require_family(engines[0].updater, "a choice of prior")
    has_one_main = family.posterior(family.initial()).ordered
    posterior_schema = (
        {"posteriors": pl.Struct(dict.fromkeys(models, POSTERIOR_SUMMARY_TYPE))} if has_one_main else {}
    )
    schema: dict[str, Any] = {
        "key": pl.String,
        "n": pl.Int64,
        **posterior_schema,
        **dict.fromkeys(("gap", "distance", "kl"), pl.Float64),
    }
    return pl.DataFrame([{"key": key, "n": n, **row} for key in rows for n, row in rows[key].items()], schema)


def _build_models(model: Any, priors: Any) -> dict[str, Any]:
    family = require_family(model, "a choice of prior")
    if not isinstance(priors, Mapping):
        prior_list = [priors] if isinstance(priors, str) else list(priors)
        priors = {x if isinstance(x, str) else f"prior {number}": x for number, x in enumerate(prior_list, 1)}
    if not 2 <= len(priors) <= MAX_PRIOR_COUNT:
        raise UsageError(f"priors must have 2 to {MAX_PRIOR_COUNT} distinct items, got {len(priors)}")
    return {str(name): replace_prior(model, build_prior(family, prior)) for name, prior in priors.items()}


def _measure_disagreement(posteriors: dict[str, Distribution], tail: float) -> dict[str, Any]:
    """A measure is null while any of the posteriors is improper."""
    distributions, row = list(posteriors.values()), dict[str, Any]()
    pairs = list(combinations(distributions, 2))
    if distributions[0].ordered:
        row["posteriors"] = {
            name: dict(
                zip(("mean", "low", "high"), (distribution.mean, *distribution.bounds(tail)), strict=True)
            )
            for name, distribution in posteriors.items()
        }
    if all(distribution.proper for distribution in distributions):
        row["gap"] = float(np.max([_compute_max_difference(p.mean, q.mean) for p, q in pairs]))
        row["kl"] = float(np.max([(p.kl(q), q.kl(p)) for p, q in pairs]))
        row["distance"] = max(total_variation(p, q) for p, q in pairs) if distributions[0].ordered else None
    json_row: dict[str, Any] = to_json_value(row)
    return json_row


def _compute_max_difference(first: Any, second: Any) -> float:
    if isinstance(first, dict):
        return float(max(abs(first.get(label, 0.0) - second.get(label, 0.0)) for label in {*first, *second}))
    return float(np.max(np.abs(first - second)))
