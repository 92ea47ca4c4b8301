"""`bayes-stream compile`."""

import argparse
import logging
from pathlib import Path

from stream.cli import options
from stream.core.frozen import replace
from stream.engine.options import SettingKeywords
lazy from stream.engine.engine import Engine
lazy from stream.io.json_template import load_join_function
lazy from stream.service.config import ServiceConfig

logger = logging.getLogger("stream")

SUMMARY = "compile a model ahead of time, so that its first job runs at full speed"
EXAMPLES = """\
examples:
  bayes-stream compile
  bayes-stream compile --model poisson --half-life 1h --rule 'above 5'
  bayes-stream compile --config service.toml

The code depends on which options are given, not on their values. It is cached for this type of CPU."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="Compile every stream of a service's file."
    )
    options.add_model_options(parser)
    options.add_options(parser.add_argument_group("monitoring"), SettingKeywords, exclude=["timezone"])


def run(args: argparse.Namespace) -> int:
    if args.config:
        specs = [stream.spec for stream in ServiceConfig.load(args.config).streams.values()]
        configurations = [(spec.build_model(), spec.build_settings()) for spec in specs]
    else:
        configurations = [(options.build_model(args), options.parse_columns_and_settings(args)[1])]
    for model, settings in configurations:
        is_compiled = Engine(model, settings, compile=True).jit.get_compiled_function()
        if model.traits.takes == "label":  # labels have a second loop, for records without distributions
            Engine(model, replace(settings, fields=("n",)), compile=True).jit.get_compiled_function()
        logger.info(
            "%r %s", model, "is compiled" if is_compiled else "has no compiled form, and runs in Python"
        )
    load_join_function()
    return 0
