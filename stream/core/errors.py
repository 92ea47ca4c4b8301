"""The public exceptions. Each message names the location and the cause."""

from stream.core.rejection import RejectionCode


class StreamError(Exception):
    """The base class of this package's exceptions."""


class UsageError(StreamError, ValueError):
    """A model, prior, option or column name that cannot be used. The commands exit with status 2."""


class DataError(StreamError, ValueError):
    """Input that cannot be read or used. The commands exit with status 1."""


class InvalidObservation(DataError):
    """An observation that was rejected. The state is unchanged.

    Attributes:
        code: The category of the rejection.
        field: The event field that caused it.
    """

    def __init__(
        self, message: str = "", code: RejectionCode = RejectionCode.INVALID_VALUE, field: str = "value"
    ) -> None:
        super().__init__(message)
        self.code, self.field = code, field


class StateError(DataError):
    """A saved state that is damaged, from a later release, or from another model. The file is unchanged."""


class Improper(StreamError, ValueError):
    """The operation requires a proper distribution, and the data do not yet give one."""
