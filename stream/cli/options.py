"""The groups of options that commands share, and the objects built from them."""

import argparse
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from stream.core.errors import UsageError
from stream.core.options import Option, get_options
from stream.core.validation import parse_number_or_percentage
from stream.engine.options import (
    SETTING_NAMES,
    AlertKeywords,
    ExecutionKeywords,
    KeyLimitKeywords,
    LevelKeywords,
    PreprocessingKeywords,
    RecordKeywords,
    Settings,
)
from stream.io.options import BadRowKeywords, ColumnKeywords, FormatKeywords, SelectionKeywords
from stream.updaters.factory import MODEL_NAMES, ModelKeywords, WrapperKeywords, extract_model
lazy from stream import report
lazy from stream.analysis.prior_files import resolve_prior
lazy from stream.io.pipeline import BadRowHandler, Pipeline, split_options
lazy from stream.io.readers import InputOptions
lazy from stream.io.state_file import read_model_options


def parse_number(text: str) -> float:
    """Parse a number, which may be written as a percentage."""
    return int(text) if text.isdecimal() else parse_number_or_percentage(text)


parse_number.__name__ = "number"  # argparse reports "invalid NAME value"


def add_options(group: argparse._ActionsContainer, keywords: Any, exclude: Collection[str] = ()) -> None:
    """Add a flag for each option that the `TypedDict` `keywords` declares. An absent flag parses as None."""
    for name, option in get_options(keywords).items():
        if name not in exclude:
            help_text = option.help_text.replace("%", "%%")
            group.add_argument(
                option.flag, dest=name, default=None, help=help_text, **_get_argument_form(option)
            )


def _get_argument_form(option: Option) -> dict[str, Any]:
    """Return the arguments of `add_argument` that follow from the option's type."""
    json_types = option.json_types
    if bool in json_types and str not in json_types:
        return {"action": "store_true"}
    if all(get_origin(json_type) is Literal for json_type in json_types):
        return {"choices": [choice for json_type in json_types for choice in get_args(json_type)]}
    value_type = str if str in json_types else parse_number if float in json_types else int
    return {
        "action": "append" if option.repeated_flag else "store",
        "type": value_type,
        "metavar": option.metavar,
    }


def add_file_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        help="CSV, TSV, JSON, Parquet, .xlsx or a log, optionally gzipped; - for stdin.",
    )
    add_options(parser, BadRowKeywords)


def add_model_options(
    parser: argparse.ArgumentParser, default: str | None = "auto", wrappers: bool = True
) -> None:
    group = parser.add_argument_group("model")
    help_text = f"One of {', '.join(MODEL_NAMES)}." + (f" Default: {default}." if default else "")
    group.add_argument("--model", default=default, metavar="NAME", help=help_text)
    add_options(group, ModelKeywords, exclude=() if wrappers else get_options(WrapperKeywords))


def build_model(args: argparse.Namespace, **overrides: Any) -> Any:
    """Build the model that `args` names, with its prior, which may be read or fitted from a file."""
    options = {name: getattr(args, name, None) for name in ("model", *get_options(ModelKeywords))} | overrides
    name, prior = str(options.pop("model")), options.pop("prior")
    timezone = Settings.parse(timezone=options["timezone"]).timezone
    if str(prior).startswith("empirical") and (state := getattr(args, "state", None)) and state.exists():
        # An empirical prior is fitted once, when the state is created.
        return extract_model(name, options | {"prior": read_model_options(state).get("prior")}, timezone)
    model = extract_model(name, options, timezone)
    if prior is None or prior == "jeffreys":
        return model

    columns, settings = parse_columns_and_settings(args)
    on_bad = (lambda row: None) if getattr(args, "skip_bad", False) else None
    source = getattr(args, "file", None)
    return resolve_prior(prior, model, columns, source, on_bad=on_bad, timezone=timezone, settings=settings)


def add_input_options(parser: argparse.ArgumentParser) -> None:
    add_options(parser.add_argument_group("columns (a.b selects a nested JSON field)"), ColumnKeywords)
    add_options(parser.add_argument_group("input format"), FormatKeywords)


def add_monitoring_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("monitoring")
    add_options(group, AlertKeywords)
    add_options(group, SelectionKeywords, exclude=("final",))
    add_options(group, PreprocessingKeywords)
    add_options(group, KeyLimitKeywords)
    add_options(group, ExecutionKeywords)


def add_output_options(parser: argparse.ArgumentParser, records: bool = True) -> Any:
    group = parser.add_argument_group("output")
    group.add_argument(
        "--output", "-o", type=Path, metavar="FILE", help="A .jsonl, .csv, .tsv or .parquet file."
    )
    group.add_argument(
        "--format",
        choices=("table", "jsonl", "csv", "tsv", "parquet"),
        help="Default: by the extension of --output; else table on a terminal, and jsonl otherwise.",
    )
    add_options(group, RecordKeywords if records else LevelKeywords)
    if records:
        add_options(group, SelectionKeywords, exclude=("alerts_only",))
        group.add_argument(
            "--state",
            type=Path,
            metavar="FILE",
            help="Continue from this file, if it exists, and save to it.",
        )
        group.add_argument("--report", type=Path, metavar="FILE.html", help="Also write charts, as one file.")
    group.add_argument("--quiet", "-q", action="store_true", help="Show no summary and no progress bar.")
    return group


def parse_columns_and_settings(args: argparse.Namespace) -> tuple[InputOptions, Settings]:
    names = (*InputOptions.__struct_fields__, *SETTING_NAMES)
    return split_options({name: getattr(args, name, None) for name in names})


def build_pipeline(
    args: argparse.Namespace, on_bad: BadRowHandler, extra_fields: tuple[str, ...] = ()
) -> Pipeline:
    """Build the pipeline of a command that writes records. `extra_fields` adds to the fields that it reads itself."""
    settings, model = parse_columns_and_settings(args)[1], build_model(args)
    if args.final:
        extra_fields += ("key", "value")
    if args.report:
        extra_fields += report.get_required_fields(model)
    return Pipeline(
        model,
        settings,
        on_bad=on_bad,
        alerts_only=bool(args.alerts_only),
        extra_fields=extra_fields,
        timezone=args.timezone,
        resumable=bool(args.state) or settings.fields is None,
    )


def require_distinct_paths(**paths: Path | str | None) -> None:
    """Raise `UsageError` if two of the paths are one file, since writing one would overwrite the other."""
    role_by_path: dict[Path, str] = {}
    for role, path in paths.items():
        if (
            path not in (None, "-")
            and (other := role_by_path.setdefault(Path(str(path)).resolve(), role)) != role
        ):
            raise UsageError(f"the {other} and the {role} are the same file, {str(path)!r}")
