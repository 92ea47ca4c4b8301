"""Decodes a request's body into a table of events, and checks it against the stream's schema and limits."""
