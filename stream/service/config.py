"""The config file."""

import hashlib
import os
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ByteSize,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from stream.connectors import factory
from stream.connectors.webhooks.receiver import Receiver
from stream.core.errors import UsageError
from stream.core.timestamps import Period
from stream.core.values import format_value
from stream.service.limits import MAX_NAME_LENGTH, ServiceLimits
from stream.service.storage import DEFAULT_DATA_DIRECTORY
from stream.service.storage.options import StreamOptions
from stream.service.storage.snapshots import RetentionPolicy

TOKEN_VARIABLE = "BAYES_STREAM_TOKEN"


def validate_stream_name(name: str) -> str:
    if not 0 < len(name) <= MAX_NAME_LENGTH or "/" in name or name in (".", "..") or not name.isprintable():
        raise UsageError(
            f"a stream name must be 1 to {MAX_NAME_LENGTH} printable characters without '/', got {format_value(name)}"
        )
    return name


def _read_secret(variable: str) -> str:
    secret = os.environ.get(variable, "").strip()
    if not secret or not (secret.isascii() and secret.isprintable()):
        raise UsageError(f"the environment variable {variable} must be set, to printable ASCII")
    return secret


def _validate_duration(text: str) -> str:
    with suppress(UsageError):
        if Period.parse(text).is_duration:
            return text
    raise UsageError(f"must be a duration such as 12h or 7d, got {format_value(text)}")


class ConfigSection(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class StreamConfig(ConfigSection):
    """A stream's table: the options of `PUT /streams/{name}`, and its source and sink."""

    spec: StreamOptions
    source: dict[str, Any] | None = None
    sink: dict[str, Any] | None = None

    @model_validator(mode="before")
    @classmethod
    def _split_options(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        options = dict(table)
        connectors = {name: options.pop(name) for name in ("source", "sink") if name in options}
        return {"spec": StreamOptions.parse(options), **connectors}

    @property
    def has_connectors(self) -> bool:
        return self.source is not None or self.sink is not None


class WebhookConfig(ConfigSection):
    url: str | None = None
    url_env: str | None = None
    """The variable that holds the URL, where that is a secret."""

    token_env: str | None = None
    format: Literal["json", "alertmanager"] = "json"
    streams: list[str] | None = None
    name: str | None = None
    group: bool | None = None
    """Whether to send incidents in place of their alerts. By default, only for keys that have labels."""

    @model_validator(mode="after")
    def _validate_url(self) -> Self:
        if (self.url is None) == (self.url_env is None):
            raise UsageError("give either url or url_env")
        self.open_receiver().close()
        return self

    @property
    def address(self) -> str:
        return _read_secret(self.url_env) if self.url_env else self.url or ""

    def open_receiver(self) -> Receiver:
        options = {"token": _read_secret(self.token_env)} if self.token_env else {}
        return factory.open_receiver(self.address, options, self.format)

    def groups_alerts(self, has_labels: bool) -> bool:
        """Alertmanager groups alerts itself, so it always gets each one."""
        return self.format != "alertmanager" and (has_labels if self.group is None else self.group)

    def covers_stream(self, name: str) -> bool:
        return self.streams is None or name in self.streams

    @property
    def label(self) -> str:
        """What stands for it in the store, the log and the metrics, none of which may show its URL."""
        digest = hashlib.sha256((self.url_env or self.address).encode()).hexdigest()
        return self.name or f"{self.format}-{digest[:8]}"


class ServiceConfig(ConfigSection):
    data: Path = Field(DEFAULT_DATA_DIRECTORY, strict=False)
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    token_env: str = TOKEN_VARIABLE
    allowed_hosts: list[str] = []
    external_url: str | None = Field(None, pattern=r"^https?://[!-\"$->@-~]+$")
    """The dashboard's address for the links in notifications, if it differs from `host` and `port`."""

    retention: Annotated[str, AfterValidator(_validate_duration)] = "7d"
    retention_size: ByteSize = Field(ByteSize(10**9), gt=0)
    limits: ServiceLimits = ServiceLimits()
    streams: dict[Annotated[str, AfterValidator(validate_stream_name)], StreamConfig] = {}
    webhooks: list[WebhookConfig] = []
    _base_directory: Path = Path()
    _stream_errors: dict[str, str] = {}

    @field_validator("webhooks")
    @classmethod
    def _validate_unique_labels(cls, webhooks: list[WebhookConfig]) -> list[WebhookConfig]:
        if len({webhook.label for webhook in webhooks}) < len(webhooks):
            raise UsageError("names and URLs must be unique; give each webhook its own name")
        return webhooks

    @classmethod
    def load(cls, path: Path | None = None, **overrides: Any) -> Self:
        """Read the file at `path`, if any, and apply the `overrides` that are not None.

        An invalid stream table goes into `stream_errors`. Any other error raises `UsageError`.
        """
        try:
            table = tomllib.loads(path.read_text("utf-8-sig")) if path else {}
        except (OSError, ValueError, RecursionError) as error:
            raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
        directory = path.parent if path else Path()
        if isinstance(table.get("data"), str):
            table["data"] = directory / table["data"]
        streams, stream_errors = table.get("streams"), {}
        for name in list(streams) if isinstance(streams, dict) else ():
            try:
                table["streams"][name] = cls.model_validate(
                    {"streams": {name: table["streams"][name]}}
                ).streams[name]
            except ValidationError as error:
                stream_errors[name] = format_validation_error(error.errors())
                del table["streams"][name]
        try:
            config = cls.model_validate(
                table | {name: value for name, value in overrides.items() if value is not None}
            )
        except ValidationError as error:
            raise UsageError(f"{path}: " * bool(path) + format_validation_error(error.errors())) from None
        config._base_directory, config._stream_errors = directory, stream_errors
        return config

    @property
    def stream_errors(self) -> dict[str, str]:
        """The error message of each invalid stream table, by name. Those tables are not in `streams`."""
        return self._stream_errors

    @property
    def base_directory(self) -> Path:
        """The directory against which relative paths in the file are resolved."""
        return self._base_directory

    @property
    def token(self) -> str | None:
        is_required = "token_env" in self.model_fields_set or os.environ.get(self.token_env)
        return _read_secret(self.token_env) if is_required else None

    @property
    def retention_policy(self) -> RetentionPolicy:
        return RetentionPolicy(Period.parse(self.retention).length, self.retention_size)


def format_validation_error(errors: Any) -> str:
    """Format pydantic's first error as `setting: cause`."""
    first = errors[0]
    cause = "there is no such setting" if first["type"] == "extra_forbidden" else first["msg"]
    location, message = ".".join(map(str, first["loc"])), first.get("ctx", {}).get("error", cause)
    return f"{location}: {message}" if location else str(message)
