"""Checks docs/reference.md against the code. `python -m tests.test_reference` rewrites its table of options."""

import argparse
import re
from collections import defaultdict
from importlib import import_module

from stream.cli import COMMANDS
from stream.engine.records.record import RECORD_FIELDS
from tests.support import ROOT

REFERENCE = ROOT / "docs" / "reference.md"
OPTION_TABLE = re.compile(r"^\| Option \| Commands \| Meaning \|\n(?:\|.*\n)*", re.MULTILINE)


def render_option_table():
    commands_by_option = defaultdict(list)
    for command in COMMANDS:
        parser = argparse.ArgumentParser(add_help=False)
        import_module(f"stream.cli.{command}").configure(parser)
        for action in parser._actions:
            if action.option_strings and action.help != argparse.SUPPRESS:
                value = "|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
                usage = action.option_strings[0] + ("" if action.nargs == 0 else f" {value}")
                commands_by_option[usage, action.help % vars(action)].append(command)
    rows = [
        " | ".join(cell.replace("|", "\\|") for cell in (f"`{usage}`", ", ".join(commands), description))
        for (usage, description), commands in sorted(commands_by_option.items())
    ]
    return "| Option | Commands | Meaning |\n|---|---|---|\n" + "".join(f"| {row} |\n" for row in rows)


def test_option_table_matches_the_commands():
    assert OPTION_TABLE.findall(REFERENCE.read_text()) == [render_option_table()], (
        "run: python -m tests.test_reference"
    )


def test_field_tables_list_every_record_field():
    section = REFERENCE.read_text().partition("## The record")[2].partition("\n## ")[0]
    first_cells = " ".join(re.findall(r"^\| ([^|]*)", section, re.MULTILINE))
    assert set(re.findall(r"`(\w+)", first_cells)) == set(RECORD_FIELDS)


if __name__ == "__main__":
    REFERENCE.write_text(OPTION_TABLE.sub(lambda match: render_option_table(), REFERENCE.read_text()))
