"""The options of a stream as JSON or TOML declares them: one flat table, derived from their declarations."""

from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model, model_validator

from stream.core.errors import UsageError
from stream.core.options import get_options, reject_unknown_options
from stream.engine.engine import Engine
from stream.engine.options import SETTING_NAMES, SettingKeywords, Settings
from stream.updaters.factory import MODEL_NAMES, FactoryKeywords, PriorKeywords, model

_MODEL_OPTIONS = get_options(PriorKeywords) | get_options(FactoryKeywords)

if TYPE_CHECKING:

    class _DeclaredFields(BaseModel):
        def __getattr__(self, name: str) -> Any: ...

else:
    _DeclaredFields = create_model(
        "_DeclaredFields",
        **{
            name: (option.json_annotation, Field(None, description=option.help_text))
            for name, option in (_MODEL_OPTIONS | get_options(SettingKeywords)).items()
        },
    )


class StreamSpec(_DeclaredFields):
    """The model and the settings of a stream. Validation builds both, so a valid instance is usable."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    model: str = Field("auto", description=f"One of {', '.join(MODEL_NAMES)}.")

    @classmethod
    def parse(cls, options: Any) -> Self:
        """Validate `options`. Raises a `UsageError` that names the invalid option."""
        try:
            return cls.model_validate(options)
        except ValidationError as error:
            first = error.errors()[0]
            cause = first.get("ctx", {}).get("error")
            name = first["loc"][0] if first["loc"] else "options"
            raise UsageError(str(cause) if cause else f"{name}: {first['msg']}") from None

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_options(cls, options: Any) -> Any:
        if isinstance(options, dict):
            reject_unknown_options(options, cls.model_fields)
        return options

    @model_validator(mode="after")
    def _validate_by_building(self) -> Self:
        Engine(self.build_model(), self.build_settings())
        return self

    def build_model(self) -> Any:
        return model(self.model, **self.model_dump(include=set(_MODEL_OPTIONS)))

    def build_settings(self) -> Settings:
        return Settings.parse(
            **self.model_dump(include=set(SETTING_NAMES)) | {"timezone": self.timezone or "UTC"}
        )
