"""The errors that a user can meet, each with a stable code."""


class EbbtideError(Exception):
    """A failure or a refusal. Its text names the cause, and is shown without a traceback."""

    code = "error"


class UsageError(EbbtideError):
    """Bad usage or bad settings: nothing was attempted."""

    code = "usage"


class Halted(EbbtideError):
    """Going on could lose data, so the service stays up and does nothing until the cause is gone."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.code = reason


class NewerFormat(EbbtideError):
    """A later release wrote this."""

    code = "newer_format"
