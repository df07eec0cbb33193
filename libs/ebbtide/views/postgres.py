"""Connecting to views on PostgreSQL: directly, through a pooler, or to one of several hosts."""

import re
from typing import Any

from sqlalchemy import URL, Dialect, Engine, event, make_url

_SEVERAL_HOSTS = re.compile(r"([^:]+://(?:[^:/]*(?::[^@]*)?@)?+)([^/?]*,[^/?]*)(.*)")


def parse_url(url: str) -> URL:
    """libpq lists hosts before the path, and SQLAlchemy only in the query."""
    found = _SEVERAL_HOSTS.fullmatch(url)
    if found is None:
        return make_url(url)
    servers = [make_url(f"postgresql://{server}") for server in found[2].split(",")]
    return make_url(found[1] + found[3]).update_query_dict(
        {
            "host": ",".join(server.host or "" for server in servers),
            "port": ",".join(str(server.port or 5432) for server in servers),
        }
    )


def connect_carefully(engine: Engine) -> None:
    event.listen(engine, "do_connect", _connect)


def _connect(dialect: Dialect, record: object, arguments: Any, given: dict[str, Any]) -> Any:
    # Otherwise the first host that answers is taken, be it a standby.
    several = "," in given.get("host", "") + given.get("hostaddr", "")
    defaults = {"target_session_attrs": "primary"} if several else {}
    # A pooler gives each transaction whichever connection is free, which lacks what we prepared.
    fixed = {"prepare_threshold": None, "client_encoding": "UTF8"}
    connection: Any = dialect.connect(*arguments, **defaults | given | fixed)
    if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
        connection.close()
        raise dialect.loaded_dbapi.OperationalError(
            f"its encoding is {encoding}, which can't hold every id; "
            "use one made by CREATE DATABASE ... ENCODING 'UTF8' TEMPLATE template0"
        )
    return connection
