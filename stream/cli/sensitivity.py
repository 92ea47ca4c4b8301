"""`bayes-stream sensitivity`."""

import argparse

lazy import polars as pl

from stream.cli import options
from stream.cli.console import make_bad_row_handler
from stream.core.errors import UsageError
lazy from stream.analysis.sensitivity import FINAL_ONLY_INTERVAL, sensitivity
lazy from stream.families.inspection import require_family
lazy from stream.io.readers import InputOptions
lazy from stream.io.terminal import TableWriter
lazy from stream.io.writers import open_output

SUMMARY = "replay a log under several priors, and show how far apart the posteriors are as data arrives"
EXAMPLES = """\
examples:
  bayes-stream sensitivity globe_tosses.csv --model bernoulli --success W
  bayes-stream sensitivity ab_test.csv --model bernoulli --value converted --key variant \\
      --prior flat --prior "between 1% and 3%, 90% sure" --prior mean=10%,strength=200

A single prior (flat by default) is set against jeffreys. `gap` is the largest difference between two means.
`distance` is the most that two posteriors disagree on any probability, and `kl` their largest divergence."""


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_file_options(parser)
    options.add_model_options(parser, default=None)
    parser.conflict_handler = "resolve"  # here --prior may be repeated
    group = parser.add_argument_group("sensitivity")
    group.add_argument(
        "--prior", dest="priors", action="append", metavar="PRIOR", help="repeat it for each prior"
    )
    group.add_argument("--every", type=int, metavar="N", help="default: after 1, 2, 5, 10, 20 ... events")
    options.add_input_options(parser)
    group = options.add_output_options(parser, records=False)
    group.add_argument("--final", action="store_true", help="write only each key's last row")


def run(args: argparse.Namespace) -> int:
    if args.model is None:
        raise UsageError("--model is required, such as bernoulli, poisson or normal")
    options.require_distinct_paths(input=args.file, output=args.output)
    prior_texts = args.priors or ["flat"]
    if len(prior_texts) == 1:
        prior_texts = ["jeffreys", *prior_texts]
    with open_output(args.output, args.format) as writer:
        table = sensitivity(
            args.file,
            options.build_model(args),
            {
                text: require_family(options.build_model(args, prior=text), "a prior").prior
                for text in prior_texts
            },
            every=FINAL_ONLY_INTERVAL if args.final else args.every,
            level=options.parse_columns_and_settings(args)[1].level,
            on_bad=make_bad_row_handler(args.skip_bad),
            timezone=args.timezone,
            **{name: getattr(args, name, None) for name in InputOptions.__struct_fields__},
        )
        writer.write(_select_terminal_columns(table) if isinstance(writer, TableWriter) else table)
    return 0


def _select_terminal_columns(table: pl.DataFrame) -> pl.DataFrame:
    """Keep only the means, so that the table fits a terminal."""
    columns = [table["key"]] * bool(table["key"].count()) + [table["n"]]
    if "posteriors" in table.columns:
        columns += [x.struct["mean"].alias(f"mean: {x.name}") for x in table["posteriors"].struct.unnest()]
    return pl.DataFrame([*columns, table["gap"], table["distance"], table["kl"]])
