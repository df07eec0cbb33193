"""Log lines, on standard error."""

import logging
import time

from ebbtide.runtime.settings import Settings

_QUIET = ("alembic", "aiobotocore", "botocore", "httpx", "httpcore", "uvicorn", "faststream")


def start_logging(settings: Settings) -> None:
    formatter = logging.Formatter("%(asctime)s.%(msecs)03dZ %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S")
    formatter.converter = time.gmtime
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.basicConfig(level=settings.log_level, handlers=[handler], force=True)
    for name in _QUIET:
        logging.getLogger(name).setLevel(logging.WARNING)
