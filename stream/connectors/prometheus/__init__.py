"""Prometheus, through its HTTP API."""

from stream.connectors.prometheus.source import PrometheusSource

__all__ = ["PrometheusSource"]
