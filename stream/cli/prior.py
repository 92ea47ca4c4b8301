"""`bayes-stream prior`."""

import argparse
from typing import Any

lazy import polars as pl

from stream.cli import options
from stream.core.errors import InvalidObservation, UsageError
from stream.core.values import escape_unprintable, format_value
lazy from stream.core.distribution import get_tail_probability
lazy from stream.engine.records.summary import Summary, to_json_value
lazy from stream.families.inspection import get_parameter_names, is_logarithmic, require_family
lazy from stream.io.terminal import TableWriter
lazy from stream.io.writers import open_output

SUMMARY = "show what a prior says about the parameter, and what it implies for the data"
EXAMPLES = """\
examples:
  bayes-stream prior --model binomial --prior "between 1% and 5%, 90% sure" --trials 1000
  bayes-stream prior --model poisson --prior mean=0.02,strength=50 --exposure 24
  bayes-stream prior --model binomial --prior empirical:log.csv --value errors --trials requests --key host

a prior is one of:
  jeffreys, flat                        the default, and the one whose mode is the maximum-likelihood estimate
  alpha=2,beta=1                        the posterior's parameters; lists are [1,2] and labels {a=1,b=2}
  between 1% and 5%, 90% sure           an interval for the main parameter; also `below 5%, 90% sure`
  mean=3%,strength=100                  a mean, and an equivalent number of events; or mean=3%,sd=1%
  maxent:mean=2                         maximum entropy, given mean, sd, mean_log, outcomes ...
  FILE or FILE#KEY                      the posterior in a --state file, or the last in a file of records
  empirical:FILE                        what the keys of a log or a --state file have in common
  empirical                             the same, from the log that the command reads

A number for --trials, --exposure, --sd or --features (such as 1,0.5) is that of the value to predict."""


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model_options(parser, default=None, wrappers=False)
    options.add_input_options(parser)
    options.add_output_options(parser, records=False)


def run(args: argparse.Namespace) -> int:
    if args.model is None:
        raise UsageError("--model is required, such as bernoulli, poisson or normal")
    columns, settings = options.parse_columns_and_settings(args)
    family = require_family(options.build_model(args), "a prior")
    covariates = {
        name: x for name in ("trials", "exposure", "sd") if isinstance(x := getattr(columns, name), float)
    }
    if features := _parse_feature_values(columns.features):
        covariates["features"] = features  # type: ignore[assignment]
    tail, field_names = (
        get_tail_probability(settings.level),
        ("family", "params", "mean", "sd", "low", "high", "median"),
    )
    try:
        family = family.bind_dimensions(family.make_prediction_event(**covariates)) if features else family
        prior = family.posterior(family.initial())
        predictive, note = _get_prior_predictive(family, covariates)
    except InvalidObservation as error:
        raise UsageError(str(error)) from None
    has_moments = prior.proper and getattr(family, "dimension", None) != 0
    result = {
        "model": family.name,
        "proper": bool(family.prior.proper),
        "prior": Summary(prior, tail).to_dict(field_names)
        if has_moments
        else _describe_without_moments(family, prior),
        "predictive": Summary(predictive, tail).to_dict(field_names) if predictive else None,
        "note": note,
    }
    with open_output(args.output, args.format) as writer:
        if not isinstance(writer, TableWriter):
            writer.write(pl.DataFrame([_replace_empty_mappings(result)]))
            return 0
        print(
            escape_unprintable(f"{family.name} prior: {prior if has_moments else family.prior.params}"),
            flush=True,
        )
        writer.write(
            pl.DataFrame(
                _build_table_rows(family, result, covariates, settings.level), infer_schema_length=None
            )
        )
    if note:
        print(note)
    return 0


def _parse_feature_values(names: tuple[str, ...]) -> list[float]:
    """Features that are not numbers name the columns of an empirical prior's log."""
    try:
        return [float(name) for name in names]
    except ValueError:
        return []


def _get_prior_predictive(family: Any, covariates: dict[str, Any]) -> tuple[Any, str | None]:
    family.make_prediction_event(**covariates)
    if not family.prior.proper:
        return (
            None,
            "This prior is improper: it implies nothing about the data, and predicts once there are events.",
        )
    if not getattr(family, "dimension", 1):
        return (
            None,
            "To see what it implies, give the --dimension, or for a regression the --features' values.",
        )
    for name in ("sd", "features"):
        if name in family.traits.covariates and name not in covariates:
            return None, f"To see what it implies for a value, give that value's --{name}."
    predictive = family.predictive(family.initial(), **covariates)
    if not predictive.proper:
        raise UsageError(f"no value can be predicted with {format_value(covariates)}")
    return predictive, None


def _describe_without_moments(family: Any, prior: Any) -> dict[str, Any]:
    summaries = dict.fromkeys(("mean", "sd", "low", "high", "median"))
    return {"family": prior.family, "params": to_json_value(family.prior.params), **summaries}


def _replace_empty_mappings(result: Any) -> Any:
    """A table has no type for a mapping with no entries."""
    if not isinstance(result, dict):
        return result
    return {name: _replace_empty_mappings(part) for name, part in result.items()} or None


def _build_table_rows(
    family: Any, result: dict[str, Any], covariates: dict[str, Any], level: float
) -> list[dict[str, Any]]:
    """One row for the parameter and one for the value, or for each of their components."""
    given = "".join(f", {name} {format_value(x)}" for name, x in covariates.items())
    subjects = {
        get_parameter_names(family)[0] + " logarithm" * is_logarithmic(family): result["prior"],
        f"next value{given}": result["predictive"],
    }
    percent = f"{100 * level:.6g}%"
    headings = {"mean": "mean", "sd": "sd", "median": "median", "low": f"{percent} from", "high": "to"}
    rows = []
    for subject, summary in subjects.items():
        if summary and (median := summary["median"]) is not None:
            indexes = (
                range(len(median))
                if isinstance(median, list)
                else median
                if isinstance(median, dict)
                else [None]
            )
            for index in indexes:
                row_values = {
                    heading: summary[part] if index is None else summary[part][index]
                    for part, heading in headings.items()
                }
                rows.append({"of": subject if index is None else f"{subject} [{index}]", **row_values})
    return rows
