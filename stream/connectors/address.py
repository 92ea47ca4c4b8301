"""Server URLs and client options, with redaction of their secrets."""

import os
import re
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any
from urllib.parse import quote, unquote

from stream.core.errors import UsageError

SECRET_OPTION_PATTERN = re.compile(r"pass|secret|token|\.key(?!\.location)|jaas|oauthbearer\.config|seed")
HOST_PATTERN = r"(\[[0-9a-fA-F:.]+\]|[\w.-]+)(:\d{1,5})?"


def expand_variables(text: str, escape: Callable[[str], str] = str) -> str:
    """Replace each `${NAME}` in `text` with that environment variable, passed through `escape`."""

    def get_variable(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise UsageError(f"the environment variable {match[1]} is not set")
        return escape(os.environ[match[1]])

    return re.sub(r"\$\{(\w+)\}", get_variable, text)


def expand_url(url: str) -> str:
    """Expand variables. Those in the userinfo are percent-encoded, so a password such as `a%41/b` is preserved."""
    end = userinfo.end() if (userinfo := re.match(r"\w+://[^/]*@", url)) else 0
    return expand_variables(url[:end], lambda text: quote(text, safe=":")) + expand_variables(url[end:])


def get_scheme(text: str) -> str | None:
    """Return the URL scheme in lower case, or None if `text` is not a URL."""
    match = re.match(r"([A-Za-z][\w+.-]+)://", expand_variables(text))
    return match[1].lower() if match else None


class ServerAddress:
    """A parsed `scheme://[user[:password]@]host:port[,host:port]/path`, with its client options.

    `str()` omits the credentials. Pass any text from a client library through `redact` before showing it.
    """

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        scheme, _, rest = expand_url(url).partition("://")
        userinfo, _, rest = rest.rpartition("@")  # a password may contain any character, even unescaped
        hosts, _, path = rest.partition("/")
        self.scheme, self.hosts, self.path = scheme.lower(), hosts.split(","), unquote(path).rstrip("/")
        if "?" in path or not all(re.fullmatch(HOST_PATTERN, host) for host in self.hosts):
            raise UsageError(
                f"the URL must have the form {self.scheme}://HOST:PORT/NAME, with no query string"
            )
        self.user, colon, password = map(unquote, userinfo.partition(":"))
        self.password = password if colon else None
        self.options = {name: expand_variables(_format_option(value)) for name, value in options.items()}
        self._secrets = {password if colon else self.user, userinfo.partition(":")[2]}
        self._secrets |= {
            value
            for name, value in self.options.items()
            if SECRET_OPTION_PATTERN.search(name) or value != _format_option(options[name])
        }

    def __str__(self) -> str:
        return f"{self.scheme}://{','.join(self.hosts)}/{self.path}".rstrip("/")

    def add_secrets(self, *secrets: str) -> None:
        self._secrets.update(secrets)

    def redact(self, message: object) -> str:
        text = str(message)
        for secret in sorted(self._secrets - {""}, key=len, reverse=True):
            text = text.replace(secret, "***")
        return text

    def require_known_options(self, *names: str) -> None:
        if unknown := [name for name in self.options if name not in names]:
            raise UsageError(f"{self}: unknown option {unknown[0]!r}; the options are {', '.join(names)}")


def _format_option(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def import_client_library(module: str, package: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise UsageError(
            f"{package} (the `{extra}` extra) is not installed; install it with: pip install {package}"
        ) from None
