"""What a caller of the client may catch."""


class EbbtideError(Exception):
    """A failure or a refusal. Its text names the cause, and is shown without a traceback."""

    code = "error"


class UsageError(EbbtideError):
    """Bad usage or bad settings: nothing was attempted."""

    code = "usage"


class Closed(UsageError):
    """The client has been closed."""

    def __init__(self, detail: str = "the client is closed") -> None:
        super().__init__(detail)


class Unavailable(EbbtideError):
    """No usable answer came in time. Some of an append's events may be stored."""

    def __init__(self, detail: str, code: str = "unreachable", retry_after_seconds: float = 0) -> None:
        super().__init__(detail)
        self.code = code
        self.retry_after_seconds = retry_after_seconds


class Rejected(EbbtideError):
    """The answer was an error that waiting would not mend."""

    def __init__(self, detail: str, code: str = "rejected") -> None:
        super().__init__(detail)
        self.code = code


class NotFound(Rejected):
    """There is no such execution."""


class Gone(Rejected):
    """The execution was removed: `code` is `erased` or `expired`."""


class FactsTrimmed(EbbtideError):
    """Facts left the lifecycle stream before the subscriber saw them."""

    code = "facts_trimmed"


class LogRestored(EbbtideError):
    """The subscriber's position belongs to a lifecycle stream that has been replaced."""

    code = "log_restored"


class Halted(EbbtideError):
    """Going on could lose data, so the service stays up and does nothing until the cause is gone."""

    def __init__(self, reason: str, detail: str) -> None:
        """`reason` is a `HaltReason`, or the code of the error that caused the halt."""
        super().__init__(detail)
        self.code = reason


class NewerFormat(EbbtideError):
    """A later release wrote this."""

    code = "newer_format"
