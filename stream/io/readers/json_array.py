"""A file that consists of one JSON array."""

import json
import re
from typing import Any

from stream.core.errors import DataError

MAX_ARRAY_BYTES = 128 << 20
"""An array is loaded whole, and takes several times its size in memory."""

JSON_LINES_HINT = "`jq -c '.[]'` turns an array into JSON Lines"


def is_json_array(text: str, value_kind: str) -> bool:
    """Whether `text` starts an array of events. Under a model of vectors, a list of numbers is a single event."""
    scalar = "" if value_kind == "vector" else r"|([-+\d.eE]+|true|false|null|NaN)\s*[,\]]"
    return bool(re.match(rf'\s*\[[ \t]*($|[\r\n{{\[\]]|"[^"]*"\s*[,\]]{scalar})', text))


def read_json_array(file: Any, encoding: str) -> list[Any]:
    data = file.read(MAX_ARRAY_BYTES + 1)
    if len(data) > MAX_ARRAY_BYTES:
        raise DataError(f"the input is a JSON array of over {MAX_ARRAY_BYTES >> 20} MiB; {JSON_LINES_HINT}")
    try:
        items: list[Any] = json.loads(data.decode(encoding).removeprefix("\ufeff"))
    except UnicodeError as error:
        raise DataError(f"the input is not {encoding} text; --encoding names another: {error}") from None
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")
        if error.colno == 1 and error.doc.startswith("[", error.pos):
            cause += " (one list on each line requires a model of vectors)"
        raise DataError(f"line {error.lineno}, character {error.colno}: not a JSON array: {cause}") from None
    except ValueError, RecursionError:
        raise DataError("the JSON array is nested too deeply, or has a number with too many digits") from None
    return items
