"""Log lines, on standard error."""

import json
import logging
import sys
from datetime import UTC, datetime

from ebbtide.config.settings import Settings
from ebbtide.telemetry import tracing

_QUIET = ("alembic", "aiobotocore", "botocore", "httpx", "httpcore", "uvicorn", "faststream", "urllib3")


class TextLines(logging.Formatter):
    """Formats each log record as text.

    Whatever a message quotes, it can't forge a line or steer a terminal.
    """

    def format(self, record: logging.LogRecord) -> str:
        line = f"{_time(record)} {record.levelname} {_printable(record.getMessage())}"
        line += "".join(f" {name}={value}" for name, value in _trace_ids().items())
        traceback = self.formatException(record.exc_info).split("\n") if record.exc_info else []
        return "\n  ".join([line, *map(_printable, traceback)])


class JsonLines(logging.Formatter):
    """Formats each log record as one line of JSON."""

    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": _time(record),
            "level": record.levelname,
            "service": self._service,
            "logger": record.name,
            "message": record.getMessage(),
            **_trace_ids(),
        }
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields)


def start_logging(settings: Settings, service: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines(service) if settings.log_format == "json" else TextLines())
    logging.basicConfig(level=settings.log_level, handlers=[handler], force=True)
    for name in _QUIET:
        logging.getLogger(name).setLevel(logging.WARNING)


def json_complaint(service: str, heading: str, message: str, error: BaseException | None = None) -> None:
    """For what is said before the settings are read, or as the process ends, whatever the log level."""
    level = logging.WARNING if heading == "Warning" else logging.ERROR
    raised = (type(error), error, error.__traceback__) if error else None
    record = logging.LogRecord("ebbtide", level, "", 0, message, None, raised)
    sys.stderr.write(JsonLines(service).format(record) + "\n")


def _time(record: logging.LogRecord) -> str:
    return f"{datetime.fromtimestamp(record.created, UTC):%Y-%m-%dT%H:%M:%S}.{int(record.msecs):03d}Z"


def _trace_ids() -> dict[str, str]:
    traceparent = tracing.current()
    return dict(zip(("trace_id", "span_id"), traceparent.split("-")[1:3], strict=True)) if traceparent else {}


def _printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
