"""`bayes-stream compare`."""

import argparse
from pathlib import Path
from typing import Any

lazy import polars as pl

from stream.cli import options
from stream.cli.console import log, make_bad_row_handler
from stream.core.errors import UsageError
from stream.core.options import get_options
from stream.core.values import format_value
from stream.updaters.factory import ModelKeywords
lazy from stream.analysis.comparison import compare_source
lazy from stream.decisions import Comparison, SampleRatio
lazy from stream.decisions.options import ComparisonKeywords
lazy from stream.decisions.posterior_comparison import DEFAULT_BASELINE_NAMES
lazy from stream.io.terminal import TableWriter
lazy from stream.io.writers import open_output
lazy from stream.report import write

SUMMARY = (
    "compare the arms of a test or a canary: which is better or worse than the baseline, and by how much"
)
EXAMPLES = """\
examples:
  bayes-stream compare ab_test.csv --value converted --key variant
  bayes-stream compare daily.csv --value orders --trials visits --key page --shares old=90,new=10
  bayes-stream compare users.csv --value revenue --key variant --covariates revenue_before
  bayes-stream compare canary.csv --value ms,failed --statistic p99,mean --margin 10%,0.001 --key arm \\
      --baseline stable --best low --gate

Without --model, the values may be any numbers, yes or no, or successes out of --trials.
With several --value columns, --best, --statistic and --margin take one item for all, or one for each,
and --success names the column of each label, as in status=5xx."""

GATE_EXIT_STATUSES = {"worse": 3, "inconclusive": 4}
"""In order of precedence."""


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_file_options(parser)
    group = parser.add_argument_group("comparison")
    options.add_options(group, ComparisonKeywords)
    group.add_argument(
        "--gate",
        action="store_true",
        help="Exit with status 3 if an arm is worse, else 4 if one is inconclusive. "
        "Requires --best, and --baseline unless an arm is named control, baseline or A.",
    )
    options.add_model_options(parser, default=None)
    options.add_input_options(parser)
    group = options.add_output_options(parser, records=False)
    group.add_argument("--report", type=Path, metavar="FILE.html", help="Also write charts, as one file.")


def run(args: argparse.Namespace) -> int:
    if args.gate and args.best is None:
        raise UsageError("--gate requires --best high or --best low, so that the direction is never assumed")
    options.require_distinct_paths(input=args.file, output=args.output, report=args.report)
    input_options, settings = options.parse_columns_and_settings(args)
    model = _build_model(args)
    comparison_options = {name: getattr(args, name) for name in get_options(ComparisonKeywords)}
    on_bad = make_bad_row_handler(args.skip_bad)
    exit_status = 0
    try:
        with open_output(args.output, args.format) as writer:
            comparison, summary = compare_source(
                args.file, model, input_options, settings.level, comparison_options, on_bad, args.timezone
            )
            exit_status = _get_gate_status(comparison, args.baseline) if args.gate else 0
            if args.report:
                write(comparison, args.report, model=model, title=Path(args.file).name)
            is_table = isinstance(writer, TableWriter)
            writer.write(_build_terminal_table(comparison) if is_table else _build_records(comparison))
        if is_table:
            print(_format_remarks(comparison), flush=True)
    except BrokenPipeError:
        if not exit_status:  # a closed pipe normally means success, which must not open the gate
            raise
        return exit_status
    log.info("%s", summary)
    if exit_status == GATE_EXIT_STATUSES["inconclusive"] and args.margin is None:
        log.warning(
            "an arm that equals the baseline never passes --gate without --margin, such as --margin 5%"
        )
    for metric_comparison in comparison.by_metric:
        if metric_comparison.misfit and not is_table:
            log.warning("%s", metric_comparison.misfit)
    if comparison.sample_ratio and comparison.sample_ratio.mismatch:
        log.warning("%s", _describe_mismatch(comparison.sample_ratio, args.shares is not None))
    return exit_status


def _get_gate_status(comparison: Comparison, baseline: str | None) -> int:
    """A baseline that merely sorts first may be the canary, and its regression would then pass as `better`."""
    if baseline is None and comparison.baseline.lower() not in (*DEFAULT_BASELINE_NAMES, "a"):
        keys = list(dict.fromkeys(arm.key for arm in comparison))
        raise UsageError(
            "--gate requires --baseline unless an arm is named control, baseline or A; "
            f"the arms are {format_value(keys)}"
        )
    decisions = {arm.decision for arm in comparison}
    return next((status for decision, status in GATE_EXIT_STATUSES.items() if decision in decisions), 0)


def _build_model(args: argparse.Namespace) -> Any:
    """A prior or a wrapper without --model is for flags, or for successes out of --trials."""
    has_model_options = any(getattr(args, name) for name in get_options(ModelKeywords) if name != "timezone")
    if args.model is None and not has_model_options:
        return None
    return options.build_model(args, model=args.model or ("bernoulli" if args.trials is None else "binomial"))


def _build_records(comparison: Comparison) -> pl.DataFrame:
    def get_float_types(*names: str) -> dict[str, Any]:
        return dict.fromkeys(names, pl.Float64)

    params = pl.Struct(get_float_types(*(name for arm in comparison for name in arm.posterior.param_names)))
    summary = get_float_types("mean", "sd", "low", "high")
    types = {
        "posterior": pl.Struct({"family": pl.String, "params": params, **summary}),
        **get_float_types("prob_best", "expected_loss", "e_value"),
        **dict.fromkeys(
            ("estimate", "difference", "lift"), pl.Struct(get_float_types("low", "median", "high"))
        ),
        **dict.fromkeys(("anytime_difference", "anytime_lift"), pl.Struct(get_float_types("low", "high"))),
        **dict.fromkeys(("metric", "margin", "misfit", "reason"), pl.String),
    }
    return pl.DataFrame(comparison.to_dicts(), schema_overrides=types, infer_schema_length=None)


def _build_terminal_table(comparison: Comparison) -> pl.DataFrame:
    rows = [
        {
            **({"metric": arm.metric} if comparison.metric_comparisons else {}),
            "arm": arm.key,
            "n": arm.n,
            "estimate": arm.estimate and arm.estimate.median,
            "P(best)": None if metric.misfit else arm.prob_best,
            "expected loss": None if metric.misfit else arm.expected_loss,
            "change": None if metric.misfit else arm.format_change(),
            "decision": arm.decision or "baseline",
        }
        for metric in comparison.by_metric
        for arm in metric
    ]
    return pl.DataFrame(rows, infer_schema_length=None)


def _format_remarks(comparison: Comparison) -> str:
    notes = [
        *(arm.reason for arm in comparison),
        *(note for each in comparison.by_metric for note in each.notes),
    ]
    validity = (
        f"Decisions and intervals hold at the {100 * comparison.level:.6g}% level however often you look."
    )
    return "\n".join(
        ["", comparison.verdict, validity, *(f"Note: {note}." for note in dict.fromkeys(notes) if note)]
    )


def _describe_mismatch(ratio: SampleRatio, has_shares: bool) -> str:
    key = max(ratio.expected, key=lambda key: abs(ratio.observed[key] - ratio.expected[key]))
    advice = "check how units are assigned and logged" + (
        "" if has_shares else ", or give the intended --shares"
    )
    return (
        f"sample-ratio mismatch: {format_value(key)} has {ratio.observed[key]:.2%} of the traffic, "
        f"not {ratio.expected[key]:.2%} ({f'p = {ratio.p_value:.2g}' if ratio.p_value else 'p < 1e-300'}); {advice}"
    )
