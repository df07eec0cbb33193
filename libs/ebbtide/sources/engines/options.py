"""What the sources file says of an engine on PostgreSQL."""

from pydantic import Field

from ebbtide.sources.cleaning.options import CleanedOptions
from ebbtide.sources.options import Text
from ebbtide.sources.secrets import Secret


class EngineOptions(CleanedOptions):
    """The options of `dbos`, `airflow`, `prefect` and `dagster`."""

    url: Secret
    db_schema: Text | None = None
    accept_schema_version: Text | None = None
    id_prefix: Text = ""
    settle_seconds: float = Field(10, ge=0, le=86_400)
    recheck_seconds: float = Field(600, ge=0, le=7 * 86_400)
