"""Parsing the text of a prior into the mapping that JSON or TOML would give."""

import re
from typing import Any

from stream.core.errors import UsageError
from stream.core.validation import parse_number_or_percentage
from stream.core.values import format_value

MAX_TEXT_LENGTH = 1_000_000
MAX_NESTING_DEPTH = 4

_NUMBER = r"[-+]?(?:[0-9]{1,400}(?:\.[0-9]{0,400})?|\.[0-9]{1,400})(?:e[-+]?[0-9]{1,4})?(?: ?%)?"
_LEVEL = rf"(?:,? ?(?:with )?(?P<level>{_NUMBER}) (?:sure|certain|confident|confidence|probability))?"
_SPREAD = rf"(?:,? ?spread ?[= ] ?(?P<spread>{_NUMBER}))?"
_INTERVAL_PATTERNS = (
    rf"(?:between |from )?(?P<low>{_NUMBER}) (?:and|to) (?P<high>{_NUMBER}){_LEVEL}{_SPREAD}",
    rf"(?:below|under|less than) (?P<high>{_NUMBER}){_LEVEL}",
)
_MEAN_PATTERN = (
    rf"(?:mean|about|around) (?P<mean>{_NUMBER}),? (?:strength|worth) (?P<strength>{_NUMBER})(?: [a-z]+)?"
)
_MAXENT = re.compile(r"(?:maxent|maximum[-_ ]entropy)(?:[:, ]+|$)", re.IGNORECASE)
_TOKEN = re.compile(r"""[\[\]{}=:,]|"[^"]*"|'[^']*'|[^\[\]{}=:,\s][^\[\]{}=:,]*""")


def parse_prior(text: str) -> dict[str, Any] | None:
    """Return the mapping that `text` spells, or None if it has none of the forms of a prior.

    >>> parse_prior("between 1% and 5%, 90% sure")
    {'low': 0.01, 'high': 0.05, 'level': 0.9}
    >>> parse_prior("mu=[0, .5], kappa=2")
    {'mu': [0, 0.5], 'kappa': 2}
    """
    if len(text) > MAX_TEXT_LENGTH:
        raise UsageError(f"a prior's text may have up to {MAX_TEXT_LENGTH:,} characters, got {len(text):,}")
    text = text.strip()
    words = " ".join(text.lower().split())
    for pattern in (*_INTERVAL_PATTERNS, _MEAN_PATTERN):
        if match := re.fullmatch(pattern, words):
            return _parse_numbers({name: x for name, x in match.groupdict().items() if x})
    if match := _MAXENT.match(text):
        return {"maxent": _PriorParser(text[match.end() :]).parse() if match.end() < len(text) else {}}
    return _PriorParser(text).parse() if "=" in text or text.startswith("{") else None


def _parse_numbers(texts: dict[str, str]) -> dict[str, Any]:
    numbers = {name: parse_number_or_percentage(text) for name, text in texts.items()}
    if numbers.get("low") and texts["high"].endswith("%") and not texts["low"].endswith("%"):
        if numbers["low"] < numbers["high"]:
            raise UsageError(
                f"give both ends as percentages, or neither, got {texts['low']} and {texts['high']}"
            )
        numbers["low"] = parse_number_or_percentage(texts["low"] + "%")  # between 1 and 5%
    return numbers


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(_NUMBER, text.lower()))


class _PriorParser:
    """name=value pairs, where a value is a number, a word, a [list] or a {table}. JSON is a special case."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = [token.strip() for token in reversed(_TOKEN.findall(text))]

    def parse(self) -> dict[str, Any]:
        pairs = self._parse_pairs("}" if self._accept_token("{") else "", 0)
        if self._tokens:
            raise self._make_syntax_error("the end")
        return pairs

    def _accept_token(self, token_text: str) -> bool:
        """Consume the next token if it matches. The empty string matches the end of the text."""
        if self._tokens and self._tokens[-1] == token_text:
            return bool(self._tokens.pop())
        return not token_text and not self._tokens

    def _make_syntax_error(self, expected: str) -> UsageError:
        match = format_value(self._tokens[-1]) if self._tokens else "the end"
        return UsageError(
            f"cannot parse the prior {format_value(self._text)}: expected {expected}, but found {match}"
        )

    def _parse_word(self, expected: str) -> str:
        if not self._tokens or self._tokens[-1] in tuple("[]{}=:,"):
            raise self._make_syntax_error(expected)
        word: str = self._tokens.pop()
        return word[1:-1] if len(word) > 1 and word[0] == word[-1] and word[0] in "\"'" else word

    def _parse_separator(self, closing: str) -> None:
        if not self._accept_token(",") and self._tokens[-1:] != [closing][: len(closing)]:
            raise self._make_syntax_error(f"a comma or {closing or 'the end'}")

    def _parse_pairs(self, closing: str, depth: int) -> dict[str, Any]:
        pairs: dict[str, Any] = {}
        while not self._accept_token(closing):
            name = self._parse_word("a name")
            if not (self._accept_token("=") or self._accept_token(":")):
                raise self._make_syntax_error(f"= after {format_value(name)}")
            if name in pairs:
                raise UsageError(f"the prior gives {format_value(name)} twice")
            pairs[name] = self._parse_value(depth)
            self._parse_separator(closing)
        return pairs

    def _parse_value(self, depth: int) -> Any:
        if depth > MAX_NESTING_DEPTH:
            raise self._make_syntax_error("less nesting")
        if self._accept_token("{"):
            return self._parse_pairs("}", depth + 1)
        if self._accept_token("["):
            items = []
            while not self._accept_token("]"):
                items.append(self._parse_value(depth + 1))
                self._parse_separator("]")
            return items
        if self._tokens and _is_number(self._tokens[-1]):
            word = self._tokens.pop()
            return int(word) if word.isdecimal() and len(word) < 16 else parse_number_or_percentage(word)
        return self._parse_word("a value")
