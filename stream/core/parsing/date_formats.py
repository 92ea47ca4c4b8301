"""Infers from one date the strftime pattern that parses a whole column."""

import re
from typing import NamedTuple

_WEEKDAY = re.compile(r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*(,? )", re.I)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_PATTERNS = [
    (re.compile(regex, re.I), pattern)
    for regex, pattern in [
        (r"\d{4}([-/.])\d\d?\1\d\d?", r"%Y\1%m\1%d"),
        (r"\d{4}([-/])\d\d$", r"%Y\1%m"),
        (r"\d{8}T\d{6}", "%Y%m%dT%H%M%S"),
        (r"\d{14}$", "%Y%m%d%H%M%S"),
        (r"\d{12}$", "%Y%m%d%H%M"),
        (r"\d{8}(?!\d)", "%Y%m%d"),
        (r"\d\d?([-/.])\d\d?\1\d{4}", r"{0}\1{1}\1%Y"),
        (r"\d\d?([-/.])\d\d?\1\d\d", r"{0}\1{1}\1{2}"),
        (rf"\d\d?(\.? |[-/]|){_MONTH}(\.?,? |[-/]|)\d{{4}}", r"%d\1%B\2%Y"),
        (rf"\d\d?([-/ ]){_MONTH}\1\d\d", r"%d\1%B\1%y"),
        (rf"{_MONTH}(\.? +|[-/])\d\d?(,? |[-/])\d{{4}}", r"%B\1%d\2%Y"),
        (rf"\d{{4}}([-/ ]){_MONTH}\1\d\d?", r"%Y\1%B\1%d"),
        (rf"{_MONTH}([- ])\d{{4}}$", r"%B\1%Y"),
        (rf"{_MONTH} +\d\d? \d\d:\d\d:\d\d( UTC| GMT|) \d{{4}}$", r"%B %d %H:%M:%S\1 %Y"),
    ]
]
_TIME_SUFFIX = re.compile(
    r"(?:(?P<delimiter>T|,? +|[:_]| at )\d\d?:\d\d(?P<seconds>:\d\d(?P<fraction>\.\d+|,(?:\d{3}){1,3})?)?"
    r"(?:(?P<space>\s?)(?P<meridiem>[AP]M))?)?"
    r"(?P<zone> ?(?:Z|UTC|GMT)?)(?:(?P<offset>[+-]\d\d(?::?\d\d)?)(?P<name> UTC)?)?",
    re.I,
)
_DIRECTIVES_BY_ORDER = {"dmy": ("%d", "%m", "%y"), "mdy": ("%m", "%d", "%y"), "ymd": ("%y", "%m", "%d")}


class DateFormat(NamedTuple):
    pattern: str
    """A strftime pattern, with {0}, {1} and {2} for the fields whose order is ambiguous."""

    has_zone: bool = False
    """Whether the text has an offset or a zone name. A name that the pattern matches literally means UTC."""

    exact_pattern: str | None = None
    """The pattern with a fixed fraction length and a literal zero offset, which parses five times faster."""

    @property
    def is_ambiguous(self) -> bool:
        return "{0}" in self.pattern

    def get_pattern(self, order: str) -> str:
        return self.pattern.format(*_DIRECTIVES_BY_ORDER[order]) if self.is_ambiguous else self.pattern


def infer_date_format(text: str, order: str | None = None) -> DateFormat | None:
    """Return the format of `text`, or None if it is not a date. `order` is the option `date_order`.

    >>> infer_date_format("17/May/2015:10:05:03 +0000").pattern
    '%d/%B/%Y:%H:%M:%S%.f %#z'
    """
    pattern = ""
    if weekday := _WEEKDAY.match(text):
        pattern, text = "%A" + weekday[1], text[weekday.end() :]
    for regex, template in _DATE_PATTERNS:
        if (date := regex.match(text)) and (suffix := _TIME_SUFFIX.fullmatch(text, date.end())):
            pattern += date.expand(template)
            break
    else:
        return None
    if order is None:
        if "{1}-{2}" in pattern:  # 24-01-13 may also start with the year
            return None
        pattern = pattern.replace("{0}.{1}.{2}", "%d.%m.%y").replace("{0}.{1}", "%d.%m")
    if suffix["delimiter"]:
        pattern += suffix["delimiter"] + ("%I:%M" if suffix["meridiem"] else "%H:%M")
    exact_pattern = pattern
    if suffix["seconds"]:
        fraction = suffix["fraction"] or ""
        fraction_directive = (
            f"{fraction[0]}%{len(fraction) - 1}f" if len(fraction) in (4, 7, 10) else fraction and "%.f"
        )
        pattern, exact_pattern = (
            pattern + ":%S" + (fraction_directive if "," in fraction else "%.f"),
            exact_pattern + ":%S" + fraction_directive,
        )
    ending = (suffix["space"] + "%p" if suffix["meridiem"] else "") + suffix["zone"]
    offset, name = suffix["offset"] or "", suffix["name"] or ""
    is_zero_offset = not offset.strip("+-:0")
    has_zone = bool(offset or suffix["zone"].strip()) or " UTC" in pattern or " GMT" in pattern
    return DateFormat(
        pattern + ending + (offset and "%#z") + name,
        has_zone,
        exact_pattern + ending + (offset if is_zero_offset else "%#z") + name,
    )
