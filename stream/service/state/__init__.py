"""A stream's in-memory state. It is a function of the log, so it can always be recovered."""
