"""One HTML document with its styles, scripts and data inside it."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from html import escape
from importlib.resources import files
from typing import Any, Literal

import msgspec

PageKind = Literal["report", "comparison", "dashboard"]

_SCRIPTS: dict[PageKind, tuple[str, ...]] = {
    "report": ("fragment", "timeline", "key", "report"),
    "comparison": ("comparison_cards", "comparison_report"),
    "dashboard": (
        "fragment",
        "timeline",
        "key",
        "comparison_cards",
        "comparison_panel",
        "incidents",
        "connection",
        "dashboard",
    ),
}
_ICON = (
    "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'%3E"
    "%3Cpath d='M0 14C5 14 5 2 8 2s3 12 8 12z' fill='%232f6fde'/%3E%3C/svg%3E"
)


def _read_static_files(*names: str) -> str:
    return "\n".join(
        files(__package__).joinpath("static", *name.split("/")).read_text("utf-8") for name in names
    )


@cache
def _read_style() -> str:
    return _read_static_files("vendor/uPlot.min.css", "style.css")


@cache
def _read_script(kind: PageKind) -> str:
    """The files are joined into one module, so each sees the names of those before it."""
    scripts = _read_static_files(*(f"{name}.js" for name in ("text", "charts", "shapes", *_SCRIPTS[kind])))
    license_text = _read_static_files("vendor/uPlot.LICENSE")
    return f"/*! uPlot\n{license_text}*/\n{_read_static_files('vendor/uPlot.iife.min.js')}\n{scripts}"


@cache
def build_content_security_policy(kind: PageKind) -> str:
    """The Content-Security-Policy: this script and this style, and nothing from anywhere else."""
    script, style = (
        b64encode(sha256(text.encode()).digest()).decode() for text in (_read_script(kind), _read_style())
    )
    connect_source = "'self'" if kind == "dashboard" else "'none'"
    return (
        f"default-src 'none'; script-src 'sha256-{script}'; style-src 'sha256-{style}'; img-src data:; "
        f"base-uri 'none'; form-action 'none'; connect-src {connect_source}"
    )


def encode_json(data: Any) -> bytes:
    """JSON, with null for NaN and infinities. With no "<" in it, no key can end the element that holds it."""
    return msgspec.json.encode(data, enc_hook=float).replace(b"<", b"\\u003c")


def render_page(kind: PageKind, title: str, data: dict[str, Any]) -> str:
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{build_content_security_policy(kind)}">
<title>{escape(title)}</title>
<link rel="icon" href="{_ICON}">
<style>{_read_style()}</style>
</head>
<body>
<noscript>This page draws its charts with JavaScript.</noscript>
<script type="application/json" id="data">{encode_json(data).decode()}</script>
<script type="module">{_read_script(kind)}</script>
</body>
</html>
"""
