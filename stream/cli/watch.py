"""`bayes-stream watch`."""

import argparse
import signal
import sys
import threading
import time
from collections.abc import Container, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from stream.cli import options
from stream.cli.console import log
from stream.connectors.options import LiveSourceKeywords, WebhookKeywords, parse_max_alert_age
from stream.core.errors import UsageError
from stream.core.frozen import replace
lazy from stream.connectors import factory
lazy from stream.connectors.checkpointed_file import CheckpointedFile
lazy from stream.connectors.dead_letters import DeadLetterQueue
lazy from stream.connectors.episodes import EPISODE_FIELDS
lazy from stream.connectors.file_tail import FileTailSource, rollback_partial_last_line
lazy from stream.connectors.locking import lock_state_file
lazy from stream.connectors.outputs import (
    CallbackOutput,
    LastRecordBuffer,
    Output,
    TextOutput,
    UniformTimeOutput,
)
lazy from stream.connectors.retry import CancellationToken
lazy from stream.connectors.sink import RECORD_ID_FIELDS, RecordIdGenerator, SinkOutput
lazy from stream.connectors.source import Source, SourceConfig
lazy from stream.connectors.watch import WatchRunner
lazy from stream.connectors.webhooks.output import WebhookOutput
lazy from stream.io.pipeline import Pipeline
lazy from stream.io.readers import BadRow
lazy from stream.io.replay import collect_final_records
lazy from stream.io.state_file import StateFile
lazy from stream.io.writers import STDOUT_PATHS, infer_output_format, open_output
lazy from stream.report import Report

SUMMARY = "follow a pipe, a file, a broker or Prometheus, and write each record as its event arrives"
EXAMPLES = """\
examples:
  tail -f errors.log | bayes-stream watch --model bernoulli
  bayes-stream watch access.jsonl --value request.duration --key host --alerts-only --state access.state
  bayes-stream watch access.jsonl --value request.duration --key host --webhook '${CHAT_URL}'
  bayes-stream watch kafka://localhost:9092/latency --key host --state k.state --output records.jsonl
  bayes-stream watch nats://localhost:4222/sensors.* --sink nats://localhost:4222/records --state n.state
  bayes-stream watch http://localhost:9090 --query 'sum by (job) (rate(errors_total[5m]))' --since 7d

In a URL or a client option, '${NAME}' is replaced by that environment variable. Use it for secrets."""

SIGNAL_DEBOUNCE_SECONDS = 1.0
"""A second signal within this time is ignored, since `timeout` signals the process and then its group."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        metavar="FILE|URL",
        nargs="?",
        default="-",
        help="A file to tail, kafka://BROKERS/TOPIC, nats://SERVERS/SUBJECT, the http(s):// address of "
        "Prometheus, or - for standard input (the default).",
    )
    options.add_model_options(parser)
    options.add_input_options(parser)
    options.add_monitoring_options(parser)
    group = options.add_output_options(parser)
    group.add_argument("--sink", metavar="URL", help="Send records to a kafka:// or nats:// address.")
    group.add_argument(
        "--webhook", metavar="URL", help="Also send each alert and resolution to this HTTP or Apprise URL."
    )
    options.add_options(group, WebhookKeywords)
    group.add_argument("--skip-bad", action="store_true", help=argparse.SUPPRESS)  # always in effect
    group.add_argument("--again", action="store_true", help="Ignore the source's position in --state.")
    options.add_options(parser.add_argument_group("source"), LiveSourceKeywords)
    group = parser.add_argument_group("clients")
    for connector, example in (("source", "sasl.password"), ("sink", "password"), ("webhook", "token")):
        group.add_argument(
            f"--{connector}-option",
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help=f"A setting of the {connector}'s client, such as '{example}=${{SECRET}}'.",
        )


def run(args: argparse.Namespace) -> int:
    dead_letter_path = args.dead_letters or (args.state and f"{args.state}.bad.jsonl")
    paths = {
        "output": args.output,
        "state": args.state,
        "report": args.report,
        "dead-letter file": dead_letter_path,
    }
    options.require_distinct_paths(input=args.source, **paths)
    if args.query and args.fields is None and _get_output_format(args) == "jsonl":
        args.fields = "default,labels"
    columns, settings = options.parse_columns_and_settings(args)
    bad_rows, cancellation = list[BadRow](), CancellationToken()
    required_fields = (
        (*RECORD_ID_FIELDS, *EPISODE_FIELDS, "labels")
        if args.webhook
        else RECORD_ID_FIELDS
        if args.sink
        else ()
    )
    pipeline = options.build_pipeline(args, bad_rows.append, required_fields)
    if args.alerts_only and not (args.report or args.final):
        pipeline.engine.row_filter = "episodes" if args.webhook else "alerts"
    is_interactive = args.source == "-" and sys.stdin.isatty()
    reads_labels = pipeline.traits.takes == "label" or args.success
    if is_interactive and reads_labels and not (args.value or args.key or args.time):
        columns = replace(columns, value="1", no_header=True)  # otherwise the first label is read as a header
    pipeline.validate_covariates(columns)
    config = SourceConfig(columns, pipeline.traits, settings)
    source = factory.open_source(args.source, config, _parse_client_options(args.source_option), vars(args))
    with ExitStack() as stack:
        state_file = None
        if args.state:
            stack.enter_context(lock_state_file(args.state))
            state_file = StateFile(args.state, pipeline.engine)
            if isinstance(source, FileTailSource) and not args.again:
                rollback_partial_last_line(Path(args.source), state_file)
            state_file.require_same_column_roles(columns)
        metadata = state_file.metadata if state_file else {}
        received_signals = stack.enter_context(_cancel_on_signals(cancellation))
        dead_letter_file = dead_letter_path and CheckpointedFile(
            Path(dead_letter_path), metadata, source.is_replayable
        )
        dead_letters = stack.enter_context(closing(DeadLetterQueue(dead_letter_file or None)))
        outputs = [
            stack.enter_context(closing(output))
            for output in _open_outputs(args, pipeline, source, state_file, dead_letters, cancellation, stack)
        ]
        source.restore_position({} if args.again else metadata)
        if is_interactive:
            log.info("enter one value per line; Ctrl-D ends the input")
        failure = WatchRunner(
            source, config, pipeline, bad_rows, dead_letters, outputs, state_file, cancellation
        ).run()
    log.info("%s", pipeline.summary)
    if failure:
        raise failure
    if not (pipeline.engine.keys or pipeline.engine.has_preprocessor_state):
        pipeline.require_accepted_rows()
    return 130 if signal.SIGINT in received_signals else 0


def _get_output_format(args: argparse.Namespace) -> str:
    if args.sink and not args.output:
        return str(args.format or "jsonl")
    return args.format or infer_output_format(None if str(args.output) in STDOUT_PATHS else args.output)


def _parse_client_options(assignments: list[str]) -> dict[str, str]:
    if not all("=" in assignment for assignment in assignments):
        raise UsageError("a client option must have the form NAME=VALUE")
    return dict(assignment.split("=", 1) for assignment in assignments)


def _open_outputs(
    args: argparse.Namespace,
    pipeline: Pipeline,
    source: Source,
    state_file: StateFile | None,
    dead_letters: DeadLetterQueue,
    cancellation: CancellationToken,
    stack: ExitStack,
) -> Iterator[Output]:
    engine, metadata = pipeline.engine, state_file.metadata if state_file else {}
    path = None if str(args.output) in STDOUT_PATHS else args.output
    format, is_compact = _get_output_format(args), args.fields is None
    max_alert_age = parse_max_alert_age(args.max_alert_age)
    if args.report:
        columns = options.parse_columns_and_settings(args)[0]
        report = Report.write_on_success(args.report, engine, title=source.name, columns=columns)
        yield UniformTimeOutput(CallbackOutput(stack.enter_context(report).add))
    id_generator = RecordIdGenerator(metadata, engine.settings, source.is_replayable)
    if args.sink:
        sink = factory.open_sink(args.sink, _parse_client_options(args.sink_option))
        yield SinkOutput(sink, id_generator, dead_letters, cancellation)
    if args.webhook is not None:
        receiver = factory.open_receiver(args.webhook, _parse_client_options(args.webhook_option))
        name, saved_metadata = (state_file.path.stem, metadata) if state_file else (source.name, None)
        yield WebhookOutput(
            receiver, name, max_alert_age, pipeline, id_generator, saved_metadata, cancellation
        )
    if args.final:
        last_records, writer = LastRecordBuffer(), stack.enter_context(open_output(path, format, is_compact))

        def write_final_records() -> None:
            for records in collect_final_records(
                last_records.get_tables() or [engine.make_empty_records()], engine
            ):
                writer.write(pipeline.select_output(records))

        yield UniformTimeOutput(CallbackOutput(last_records.add_records, write_final_records))
    elif args.output or not args.sink:
        if state_file and path and format == "parquet":
            raise UsageError("a Parquet file cannot be continued; with --state, write .jsonl or .csv")
        overwrite = not (state_file and state_file.path.exists())
        output = TextOutput(
            path and CheckpointedFile(path, metadata, source.is_replayable, overwrite), format, is_compact
        )
        yield UniformTimeOutput(output) if format == "parquet" else output


@contextmanager
def _cancel_on_signals(cancellation: CancellationToken) -> Iterator[Container[int]]:
    """The first signal starts a graceful shutdown. A later one aborts it, which leaves the last checkpoint."""
    received_at: dict[int, float] = {}

    def handle_signal(signal_number: int, frame: object) -> None:
        if not received_at:
            received_at[signal_number] = time.monotonic()
            cancellation.cancel()
        elif time.monotonic() - min(received_at.values()) > SIGNAL_DEBOUNCE_SECONDS:
            raise KeyboardInterrupt

    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous_handlers = {
        signal_number: signal.signal(signal_number, handle_signal) for signal_number in signals
    }
    try:
        yield received_at
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
