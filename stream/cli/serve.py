"""`bayes-stream serve`."""

import argparse
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
lazy import asyncio

from stream.cli.console import log
from stream.cli.service_log import use_service_log_format
from stream.core.errors import UsageError
from stream.service.storage import DEFAULT_DATA_DIRECTORY
lazy from stream.service.check import check_config
lazy from stream.service.config import ServiceConfig
lazy from stream.service.server import serve

SUMMARY = "run the HTTP service, which keeps its streams on disk"
EXAMPLES = """\
examples:
  bayes-stream serve --demo
  bayes-stream serve --config streams.toml --data /var/lib/bayes-stream
  bayes-stream serve --config streams.toml --check && kill -HUP $PID
  BAYES_STREAM_TOKEN=$(cat token) bayes-stream serve --host 0.0.0.0

  curl -X PUT localhost:8000/streams/latency -d '{"model": "lognormal"}'
  curl localhost:8000/streams/latency/events -d '{"value": 41.5, "key": "web-1"}'"""

REQUIRED_PACKAGES = ("fastapi", "uvicorn", "prometheus_client", "cramjam", "opentelemetry")


def add_data_argument(parser: argparse.ArgumentParser, default: Path | None = DEFAULT_DATA_DIRECTORY) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        default=default,
        metavar="DIR",
        help=f"the data directory ({DEFAULT_DATA_DIRECTORY})",
    )


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help="streams, webhooks and limits, in TOML")
    add_data_argument(parser, None)
    parser.add_argument("--host", help="127.0.0.1 by default; any but loopback needs BAYES_STREAM_TOKEN")
    parser.add_argument("--port", type=int, help="8000 by default; 0 picks a free one")
    parser.add_argument(
        "--demo", action="store_true", help="feed the bundled logs; without --data, keep nothing"
    )
    parser.add_argument(
        "--check", action="store_true", help="validate the config file against the store, and exit"
    )


def run(args: argparse.Namespace) -> int:
    if missing := [name for name in REQUIRED_PACKAGES if not find_spec(name)]:
        raise UsageError(f'the service needs {missing[0]}: in a clone, run pip install ".[serve]"')

    with ExitStack() as stack:
        data = args.data
        if args.demo and not (data or args.config):
            data = Path(stack.enter_context(TemporaryDirectory(prefix="bayes-stream-demo-")))
        load_config = partial(ServiceConfig.load, args.config, data=data, host=args.host, port=args.port)
        if args.check:
            return _report_config_errors(load_config())
        stack.enter_context(use_service_log_format())
        serve(load_config(), args.demo, load_config if args.config else None)
    return 0


def _report_config_errors(config: ServiceConfig) -> int:
    errors = asyncio.run(check_config(config))
    for message in errors:
        log.error("error: %s", message)
    if not errors:
        log.info("the configuration is valid")
    return 2 if errors else 0
