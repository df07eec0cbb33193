"""What the commands and the client both know of the api's routes."""

from urllib.parse import quote

MAX_PAGE = 1000


def execution_path(execution_id: str) -> str:
    # Dots too: an HTTP client would resolve the ids `.` and `..` as steps in the path.
    return "/api/executions/" + quote(execution_id, safe="").replace(".", "%2E")
