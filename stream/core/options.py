"""Declaring an option once, for Python, the command line, TOML and HTTP.

A group of options is a `TypedDict` whose items are annotated with an `Option`. Type checkers read the `TypedDict`
through `**options: Unpack[...]`, and each front end derives its own form from `get_options`.
"""

import inspect
import operator
from annotationlib import Format
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import cache, reduce
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

from stream.core.errors import UsageError
from stream.core.frozen import Frozen, replace


class Option(Frozen):
    """The metadata of one option. In every front end, a value of None means that the option was not given.

    Attributes:
        description: One or two sentences, shown by `--help`, `help()`, OpenAPI and the reference manual.
        metavar: The placeholder for the value in `--help`.
        default: The default as the documentation shows it, if there is one.
        parse: Called as `parse(value, name)`. Returns the validated value or raises `UsageError`.
        repeated_flag: The command-line flag that is repeated for each item of a list, such as `--rule`.
        name: The keyword. Set by `get_options`.
        annotation: The type that Python callers pass. Set by `get_options`.
    """

    description: str
    metavar: str | None = None
    default: str | None = None
    parse: Callable[[Any, str], Any] | None = None
    repeated_flag: str | None = None
    name: str = ""
    annotation: Any = None

    @property
    def flag(self) -> str:
        return self.repeated_flag or f"--{self.name.replace('_', '-')}"

    @property
    def help_text(self) -> str:
        return f"{self.description} Default: {self.default}." if self.default else self.description

    @property
    def json_types(self) -> tuple[Any, ...]:
        """The members of `annotation` that JSON and TOML can express, without None."""
        return tuple(dict.fromkeys(_iterate_json_types(self.annotation)))

    @property
    def json_annotation(self) -> Any:
        """The union of `json_types` and None."""
        return reduce(operator.or_, (*self.json_types, None))


def _iterate_json_types(annotation: Any) -> Iterator[Any]:
    origin = get_origin(annotation)
    if isinstance(annotation, TypeAliasType):
        yield from _iterate_json_types(annotation.__value__)
    elif origin is Union:
        for member in get_args(annotation):
            yield from _iterate_json_types(member)
    elif origin is Literal or annotation in (str, int, float, bool):
        yield annotation
    elif origin in (Mapping, dict):
        yield dict[str, Any]
    elif origin in (Iterable, Sequence, list) and str in _iterate_json_types(get_args(annotation)[0]):
        yield list[str]


@cache
def get_options(keywords: Any) -> dict[str, Option]:
    """Return the options that the `TypedDict` `keywords` declares or inherits, by name, in order.

    >>> from typing import Annotated, TypedDict
    >>> class RetryKeywords(TypedDict, total=False):
    ...     max_attempts: Annotated[int | None, Option("How often to try.", default="3")]
    >>> option = get_options(RetryKeywords)["max_attempts"]
    >>> option.flag, option.help_text, option.json_types
    ('--max-attempts', 'How often to try. Default: 3.', (<class 'int'>,))
    """
    options = {}
    for name, hint in get_type_hints(keywords, include_extras=True).items():
        annotation, option = get_args(hint)
        options[name] = replace(option, name=name, annotation=annotation)
    return options


def parse_options(keywords: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parsed form of each item of `values` that `keywords` declares and that is not None."""
    return {
        name: option.parse(values[name], name) if option.parse else values[name]
        for name, option in get_options(keywords).items()
        if values.get(name) is not None
    }


def reject_unknown_options(names: Iterable[str], known_names: Iterable[str]) -> None:
    """Raise `UsageError` for the first of `names` that is not in `known_names`, suggesting a close match."""
    known_names = list(known_names)
    for name in names:
        if name not in known_names:
            matches = get_close_matches(name[:80], known_names, 1)
            hint = f"did you mean {matches[0]}?" if matches else f"the options are {', '.join(known_names)}"
            raise UsageError(f"unknown option {name[:80]!r}; {hint}")


def expand_options[Function: Callable[..., Any]](function: Function) -> Function:
    """Show the keywords of a function's `**options: Unpack[Keywords]` in its signature and docstring.

    The function itself is returned, so calls cost nothing extra. Each option is appended to the docstring's
    `Args:` section, for `help()` and for completion in notebooks.
    """
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    *explicit, variadic = signature.parameters.values()
    (keywords,) = get_args(variadic.annotation)
    options = get_options(keywords).values()
    expanded = [
        inspect.Parameter(option.name, variadic.KEYWORD_ONLY, default=None, annotation=option.annotation)
        for option in options
    ]
    vars(function)["__signature__"] = signature.replace(parameters=[*explicit, *expanded])

    before, _, after = inspect.cleandoc(function.__doc__ or "").partition("\n\nArgs:")
    arguments, separator, remainder = after.partition("\n\n")
    arguments += "".join(f"\n    {option.name}: {option.help_text}" for option in options)
    function.__doc__ = f"{before}\n\nArgs:{arguments}{separator}{remainder}"
    return function
