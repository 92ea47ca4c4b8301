"""The keywords that the analyses of a whole log share with `replay`."""

from typing import Any

from stream.core.errors import UsageError
from stream.core.options import get_options
from stream.io.options import BadRowKeywords, InputKeywords
from stream.io.readers import InputOptions, combine_arrays
from stream.io.replay import choose_timezone
from stream.updaters.factory import ModelKeywords, ModelLike, extract_model


class AnalysisKeywords(InputKeywords, ModelKeywords, BadRowKeywords):
    """The options that name the input's columns and complete a model's name."""


def parse_source_options(
    source: Any, model: ModelLike | None, options: dict[str, Any], timezone: str | None
) -> tuple[Any, Any, InputOptions]:
    """Return the source, the model and the input options, given the input and model keywords in `options`."""
    options = {name: value for name, value in options.items() if value is not None}
    if isinstance(model, str):
        model = extract_model(
            model, options, choose_timezone(source, model, options | {"timezone": timezone})
        )
    elif unused := [name for name in get_options(ModelKeywords) if name in options]:
        raise UsageError(f"{unused[0]} requires model to be a name, such as 'bernoulli' or 'normal'")
    source = combine_arrays(source, options)
    return source, model, InputOptions.of(**options)
