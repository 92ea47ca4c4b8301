"""Vectorized parsers for numbers, flags, vectors and timestamps.

These define what a piece of text means in every front end: `io.readers.EventConverter` applies them to files,
tables, messages and HTTP requests, and `scalars` applies them to the arguments of `Monitor.observe`.
"""
