"""The HTTP endpoints. Outside this package, only `server` depends on ASGI."""
