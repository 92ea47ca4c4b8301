"""`bayes-stream forecast`."""

import argparse
from datetime import datetime

lazy import polars as pl

from stream.cli import options
from stream.cli.console import log, make_bad_row_handler
from stream.core.forecast_options import HorizonKeywords
from stream.core.options import get_options
from stream.core.values import format_value
from stream.engine.options import AlertKeywords, PreprocessingKeywords
lazy from stream.analysis.forecasting import iterate_forecasts, make_forecast_pipeline
lazy from stream.io.writers import open_output

SUMMARY = "forecast each key's next values, with intervals and the chance of crossing a threshold"
EXAMPLES = """\
examples:
  bayes-stream forecast load.csv --value load --key host --time at --steps 48
  bayes-stream forecast disk.csv --value used_percent --time at --horizon 7d --threshold 100"""


MAX_DESCRIBED_KEYS = 20


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_file_options(parser)
    options.add_options(parser.add_argument_group("forecast"), HorizonKeywords)
    options.add_model_options(parser)
    options.add_input_options(parser)
    group = parser.add_argument_group("preprocessing")
    options.add_options(group, PreprocessingKeywords)
    options.add_options(group, AlertKeywords, exclude=get_options(AlertKeywords).keys() - {"mute"})
    options.add_output_options(parser, records=False)


def run(args: argparse.Namespace) -> int:
    options.require_distinct_paths(input=args.file, output=args.output)
    horizon_options = {name: vars(args).pop(name) for name in get_options(HorizonKeywords)}
    input_options, settings = options.parse_columns_and_settings(args)
    on_bad = make_bad_row_handler(bool(args.skip_bad))
    pipeline = make_forecast_pipeline(options.build_model(args), input_options, on_bad, settings)
    crossings: list[tuple[int, str]] = []
    with open_output(args.output, args.format) as writer:
        for table in iterate_forecasts(args.file, input_options, pipeline, horizon_options):
            writer.write(table)
            if "prob_crossed" in table.columns and table["prob_crossed"].count():
                crossings.append(_describe_crossing(table, horizon_options["threshold"], settings.level))
    log.info("%s", pipeline.summary)
    for _, description in sorted(crossings)[:MAX_DESCRIBED_KEYS]:
        log.info("%s", description)
    if (other_count := len(crossings) - MAX_DESCRIBED_KEYS) > 0:
        log.info("%s more keys are not likely to cross it any sooner", f"{other_count:,}")
    return 0


def _describe_crossing(forecast: pl.DataFrame, threshold: float, level: float) -> tuple[int, str]:
    """Return the index of the step by which one key has probably crossed `threshold`, and a sentence about it."""
    probabilities, key, last_index = forecast["prob_crossed"], forecast["key"][0], forecast.height - 1
    low, median, high = (int((probabilities < p).sum()) for p in ((1.0 - level) / 2, 0.5, (1.0 + level) / 2))

    def format_step(index: int) -> str:
        time = forecast["time"][index]
        return f"{time:%Y-%m-%d %H:%M:%S} UTC" if isinstance(time, datetime) else f"step {index + 1:,}"

    subject = "the value" if key is None else format_value(key)
    if median > last_index:
        return median, (
            f"{subject} crosses {threshold:g} by {format_step(last_index)} with probability {probabilities[-1]:.1%}"
        )
    end = format_step(high) if high <= last_index else "beyond the forecast"
    return median, (
        f"{subject} crosses {threshold:g} at about {format_step(median)} "
        f"({level * 100:g}% interval: {format_step(low)} to {end})"
    )
