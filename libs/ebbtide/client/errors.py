"""What a caller of the client may catch."""

from ebbtide.domain.errors import EbbtideError, UsageError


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
