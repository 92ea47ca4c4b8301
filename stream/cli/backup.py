"""`bayes-stream backup`."""

import argparse
from pathlib import Path

from stream.cli.console import log
from stream.cli.serve import add_data_argument
lazy from stream.service.storage import backup_store

SUMMARY = "copy the service's store to a new directory; safe while the service runs"
EXAMPLES = """\
examples:
  bayes-stream backup /backups/monday --data /var/lib/bayes-stream
  bayes-stream serve --data /backups/monday"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", type=Path, metavar="DIR")
    add_data_argument(parser)


def run(args: argparse.Namespace) -> int:
    backup_store(args.data, args.target)
    log.info("copied the store to %s; serve --data starts from it", args.target)
    return 0
