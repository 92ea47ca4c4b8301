"""Decoders for the metrics protocols that push to the service: Prometheus remote write and OTLP."""
