"""`bayes-stream export`."""

import argparse
import shlex
from pathlib import Path

from stream.cli.console import log
from stream.cli.serve import add_data_argument
from stream.core.errors import UsageError
lazy from stream.cli.options import require_distinct_paths
lazy from stream.io.atomic import atomic_write
lazy from stream.io.readers.input_options import ROLES
lazy from stream.io.writers import open_output
lazy from stream.service.storage import open_read_transaction
lazy from stream.service.storage.export import StreamExport

SUMMARY = "write the events that the service has retained for a stream; safe while the service runs"
EXAMPLES = """\
examples:
  bayes-stream export latency --output events.parquet --state start.state
  bayes-stream export latency | bayes-stream replay - --key key --time time --model lognormal --final"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="STREAM")
    add_data_argument(parser)
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help=".jsonl, .csv or .parquet; by default stdout"
    )
    parser.add_argument(
        "--state", type=Path, metavar="FILE", help="also save the state before the first event"
    )


def run(args: argparse.Namespace) -> int:
    require_distinct_paths(output=args.output, state=args.state)
    if args.state and args.state.exists():
        raise UsageError(f"{str(args.state)!r} exists; name a new file for the state")
    count, columns = 0, ["value"]
    incomplete_names = set[str]()
    with open_read_transaction(args.data) as connection:
        export = StreamExport(connection, args.name)
        with open_output(args.output, None if args.output else "jsonl") as writer:
            for events in export.read_events():
                writer.write(events)
                count, columns = count + events.height, events.columns
                incomplete_names |= {
                    x for x in ("trials", "exposure") if x in events and events[x].has_nulls()
                }
        if args.state:
            with atomic_write(args.state) as file:
                file.write(export.get_initial_state())
    roles = [name for name in columns if name in ROLES and name != "value"]
    flags = shlex.join(word for name in roles for word in (f"--{name}", name))
    log.info("exported %s events; replay reads them with %s", f"{count:,}", flags or "no options")
    for name in sorted(incomplete_names):
        log.warning("some events have no %s, and replay skips them under --%s", name, name)
    if "upper_bound" in columns:
        log.warning("the rows with an upper_bound are histogram buckets, which replay cannot read")
    if not (export.is_complete or args.state):
        log.info(
            "the log has been truncated; --state saves the state before its first event, for replay --state"
        )
    return 0
