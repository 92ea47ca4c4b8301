"""Writes records with per-label values as JSON Lines. A table holds them as lists of pairs, JSON as objects."""

from typing import Any

import msgspec
import polars as pl

from stream.engine.records.label_columns import LABEL_VALUES_DTYPE, has_labels

MAX_ROW_WISE_ROWS = 150
"""Planning the expressions takes as long as decoding and encoding this many records."""

ESCAPES = {chr(code): msgspec.json.encode(chr(code)).decode()[1:-1] for code in (*range(32), *b'"\\')}


def write_with_labels(records: pl.DataFrame, file: Any) -> None:
    if records.height <= MAX_ROW_WISE_ROWS:
        rows = msgspec.json.Decoder().decode_lines(records.write_ndjson())
        file.write(
            msgspec.json.Encoder().encode_lines(
                _pairs_to_objects(row, pl.Struct(records.schema)) for row in rows
            )
        )
    else:
        lines = (
            records.to_struct("record")
            .to_frame()
            .select(_encode_json(pl.col("record"), pl.Struct(records.schema)))
        )
        lines.write_csv(file, include_header=False, quote_style="never")


def _pairs_to_objects(value: Any, dtype: Any) -> Any:
    if isinstance(value, dict) and isinstance(dtype, pl.Struct):
        return {field.name: _pairs_to_objects(value[field.name], field.dtype) for field in dtype.fields}
    is_pairs = isinstance(value, list) and dtype == LABEL_VALUES_DTYPE
    return {pair["label"]: pair["value"] for pair in value} if is_pairs else value


def _encode_json(column: pl.Expr, dtype: Any) -> pl.Expr:
    if not has_labels(dtype):
        return pl.struct(x=column).struct.json_encode().str.strip_prefix('{"x":').str.strip_suffix("}")
    if dtype == LABEL_VALUES_DTYPE:
        label, value = pl.element().struct["label"], pl.element().struct["value"]
        member = label.str.replace_many(ESCAPES), value.cast(pl.String).fill_null("null")
        members = [column.list.eval(pl.format('"{}":{}', *member)).list.join(",")]
    else:
        members = [
            fragment
            for index, field in enumerate(dtype.fields)
            for fragment in (
                pl.lit("," * (index > 0) + msgspec.json.encode(field.name).decode() + ":"),
                _encode_json(column.struct[field.name], field.dtype),
            )
        ]
    json_object = pl.concat_str(pl.lit("{"), *members, pl.lit("}"))
    return pl.when(column.is_null()).then(pl.lit("null")).otherwise(json_object)
