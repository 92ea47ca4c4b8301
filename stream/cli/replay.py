"""`bayes-stream replay`."""

import argparse
import sys
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from stream.cli import options
from stream.cli.console import log, make_bad_row_handler, show_progress_bar
from stream.io.options import StateKeywords
lazy from stream.io.replay import ReplayRun, collect_final_records
lazy from stream.io.state_file import StateFile
lazy from stream.io.writers import open_output
lazy from stream.report import Report

SUMMARY = "replay a log through a model, and write the posterior and predictive after every event"
EXAMPLES = """\
examples:
  bayes-stream replay globe_tosses.csv --model bernoulli --success W --prior flat
  bayes-stream replay service.csv --value latency_ms --key host --time timestamp --alerts-only
  bayes-stream replay counts.csv --model poisson --exposure live_time --final
  bayes-stream replay access.log --input-format combined --model bernoulli --value status --success 5xx --final
  bayes-stream replay today.csv.gz --model normal --state normal.state --output today.parquet"""


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_file_options(parser)
    options.add_model_options(parser)
    options.add_input_options(parser)
    options.add_monitoring_options(parser)
    group = options.add_output_options(parser)
    options.add_options(group, StateKeywords, exclude=("state",))


def run(args: argparse.Namespace) -> int:
    options.require_distinct_paths(input=args.file, output=args.output, state=args.state, report=args.report)
    input_options, settings = options.parse_columns_and_settings(args)
    pipeline = options.build_pipeline(args, make_bad_row_handler(bool(args.skip_bad)))
    engine = pipeline.engine
    if not args.report:
        pipeline.skip_unselected_records(bool(args.final))
    state_file = args.state and StateFile(args.state, engine)
    with ExitStack() as stack:
        shows_bar = not args.quiet and bool(args.output or args.final or not sys.stdout.isatty())
        on_progress = stack.enter_context(show_progress_bar(shows_bar, lambda: engine.counts.events))
        replay_run = stack.enter_context(
            closing(ReplayRun(args.file, input_options, pipeline, state_file, bool(args.again), on_progress))
        )
        # Do not overwrite the output of the run that processed this input.
        if replay_run.already_processed and (args.output or args.report or not args.final):
            return 0
        tables: Iterable[Any] = replay_run
        if args.report:
            report_context = Report.write_on_success(
                args.report, engine, title=Path(args.file).name, columns=input_options
            )
            tables = stack.enter_context(report_context).collect_records(replay_run)
        with open_output(args.output, args.format, compact=settings.fields is None) as writer:
            for records in collect_final_records(tables, engine) if args.final else tables:
                writer.write(pipeline.select_output(records))
            if not replay_run.skipped_row_count:
                pipeline.require_accepted_rows()
            if state_file:
                state_file.require_unchanged()
    if state_file:
        state_file.save()
    log.info("%s", pipeline.summary)
    if advice := engine.advice:
        log.info("%s", advice)
    return 0
