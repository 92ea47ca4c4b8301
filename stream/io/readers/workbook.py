"""Excel workbooks. A sheet is rendered as TSV, so titles, units and totals are handled as in any text file."""

import logging
import zipfile
from collections.abc import Iterator
from datetime import timedelta
from io import BytesIO
from itertools import batched
from typing import Any

lazy import python_calamine

from stream.core.errors import DataError, UsageError
from stream.core.values import format_value
from stream.io.readers.input_options import InputOptions, match_columns

logger = logging.getLogger("stream")

ZIP_SIGNATURE = b"PK\x03\x04"
MAX_WORKBOOK_BYTES = 1 << 30
"""The limit on the uncompressed size, since a sheet is loaded whole."""

CHUNK_CELLS = 200_000


def render_sheet(data: bytes, options: InputOptions) -> Iterator[tuple[bytes, float]]:
    """Yield the sheet as blocks of TSV with one line for each row, each with the fraction rendered so far."""
    sheet: Any = _load_sheet(data, options.sheet)
    rendered_count, decimal = 0, options.decimal or "."
    for rows in batched(
        sheet.iter_rows(preserve_errors=True), CHUNK_CELLS // (sheet.width + 1), strict=False
    ):
        lines = ("\t".join([_format_cell(cell, decimal) for cell in row]) + "\n" for row in rows)
        rendered_count += len(rows)
        yield "".join(lines).encode(), min(rendered_count / sheet.height, 1.0)


def _load_sheet(data: bytes, name: str | None) -> python_calamine.CalamineSheet:
    try:
        with zipfile.ZipFile(BytesIO(data)) as archive:
            if "xl/workbook.xml" not in archive.namelist():
                raise DataError("the input is a zip archive, not an .xlsx workbook; unpack it")
            if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise DataError(
                    f"the workbook exceeds {MAX_WORKBOOK_BYTES >> 20} MiB uncompressed; save it as CSV"
                )
        workbook = python_calamine.CalamineWorkbook.from_filelike(BytesIO(data))
        return workbook.get_sheet_by_name(
            _select_sheet(workbook.sheets_metadata, name), load_merged_cells=False
        )
    except (zipfile.BadZipFile, python_calamine.CalamineError) as error:
        raise DataError(f"the input is not a readable Excel workbook: {format_value(str(error))}") from None


def _select_sheet(sheets: list[python_calamine.SheetMetadata], name: str | None) -> str:
    worksheets = [sheet for sheet in sheets if sheet.typ == python_calamine.SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in worksheets]
    visible = [
        sheet.name for sheet in worksheets if sheet.visible == python_calamine.SheetVisibleEnum.Visible
    ]
    candidates = visible if name is None else match_columns(name, names)
    if not candidates:
        problem = "there is no visible sheet" if name is None else f"there is no sheet {format_value(name)}"
        raise UsageError(f"{problem}; the sheets are {', '.join(map(format_value, names))}")
    if name is None and len(visible) > 1:
        others = ", ".join(map(format_value, visible[1:]))
        logger.warning("reading the sheet %s; --sheet selects another: %s", format_value(visible[0]), others)
    return candidates[0]


def _format_cell(cell: Any, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    if isinstance(cell, str):
        text = " ".join(cell.splitlines())
        return '"' + text.replace('"', '""') + '"' if '"' in text or "\t" in text or text[:1] == "#" else text
    if isinstance(cell, timedelta):
        return _format_cell(cell.total_seconds(), decimal) + " s"
    if isinstance(cell, python_calamine.CellError):
        return "#N/A"
    return str(cell)
