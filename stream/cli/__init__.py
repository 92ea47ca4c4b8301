"""The `bayes-stream` command. Each module in COMMANDS has SUMMARY, EXAMPLES, `configure` and `run`."""

import argparse
import atexit
import gc
import os
import signal
import sys
import threading
from collections.abc import Sequence
from importlib import import_module

import stream
from stream.core.errors import StreamError, UsageError
lazy from stream.io.replay import choose_timezone

COMMANDS = (
    "replay",
    "watch",
    "forecast",
    "compare",
    "prior",
    "sensitivity",
    "serve",
    "export",
    "backup",
    "compile",
)

EXAMPLES = """\
examples:
  bayes-stream replay service.csv --value latency_ms --key host --time timestamp
  tail -f errors.log | bayes-stream watch --model bernoulli
  bayes-stream compare test.csv --model bernoulli --value converted --key variant
  bayes-stream serve --demo

`bayes-stream COMMAND --help` lists a command's options. Exit status: 0 success, 1 bad data, 2 bad usage."""


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        _configure_process()
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        from stream.cli.console import log_to_stderr, print_message

        args = _build_parser(arguments[0] if arguments else "").parse_args(arguments or ["--help"])
        _restore_interrupt_handler()
        if getattr(args, "file", None) and getattr(args, "time", None):
            args.timezone = choose_timezone(
                args.file, str(args.model), vars(args), getattr(args, "state", None)
            )
        with log_to_stderr(getattr(args, "quiet", False)):
            return int(args.run(args))
    except StreamError as error:
        print_message(f"error: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except BrokenPipeError:
        # The reader closed the pipe. Redirect stdout, or Python reports an error when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        print_message(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        return 130


def _configure_process() -> None:
    """Settings for the main program only."""
    gc.set_threshold(300_000)  # most objects are imports, which never become garbage
    atexit.register(gc.freeze)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin while the imports run


def _restore_interrupt_handler() -> None:
    """Restore Python's SIGINT handler: importing Polars installs one under which a blocked read restarts."""
    import_module("polars")
    if threading.current_thread() is threading.main_thread() and (handler := signal.getsignal(signal.SIGINT)):
        signal.signal(signal.SIGINT, handler)


def _build_parser(selected_command: str) -> argparse.ArgumentParser:
    formatter_class = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        "bayes-stream", description=stream.__doc__, epilog=EXAMPLES, formatter_class=formatter_class
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {stream.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in [selected_command] if selected_command in COMMANDS else COMMANDS:
        module = import_module(f"{__name__}.{name}")
        command = commands.add_parser(
            name,
            help=module.SUMMARY,
            description=module.SUMMARY,
            epilog=module.EXAMPLES,
            formatter_class=formatter_class,
        )
        command.set_defaults(run=module.run)
        if name == selected_command:
            module.configure(command)
    return parser
