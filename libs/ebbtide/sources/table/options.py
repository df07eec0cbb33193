"""What the sources file says of a table."""

import re
from typing import Literal, Self

from pydantic import Field, model_validator

from ebbtide.domain.errors import UsageError
from ebbtide.importers.files.given_options import import_options
from ebbtide.importers.files.options import DateOrder, ImportOptions
from ebbtide.sources.cleaning.options import CleanedOptions
from ebbtide.sources.options import Text, Texts
from ebbtide.sources.secrets import Secret

_ONLY_FOR_FILES = dict.fromkeys(("encoding", "execution_id", "execution_prefix", "sheet"))
_FLAG = re.compile(r"(?<![\w-])--(?!check\b)([a-z]+(?:-[a-z]+)*)")


def as_in_the_file(message: object) -> str:
    """The importer speaks of `--time-column`, which here is `time_column`."""
    text = str(message).replace(" and --execution-id", "")
    return _FLAG.sub(lambda flag: f"`{flag[1].replace('-', '_')}`", text)


class TableOptions(CleanedOptions):
    """A source of the kind `table`. The names are those of `ebbtide import`."""

    url: Secret
    table: Text
    cursor_column: Text
    format: Literal["noetl"] | None = None
    execution_column: Text | None = None
    type_column: Text | None = None
    time_column: Text | None = None
    id_column: Text | None = None
    workflow_column: Text | None = None
    parent_column: Text | None = None
    label_column: Texts = ()
    label: Texts = ()
    completed_on: Texts = ()
    failed_on: Texts = ()
    cancelled_on: Texts = ()
    default_type: Text | None = None
    workflow: Text | None = None
    timezone: Text = "UTC"
    date_order: DateOrder | None = None
    time_format: Text | None = None
    max_rate: float | None = Field(None, gt=0)
    skip_bad_rows: bool = False

    @model_validator(mode="after")
    def _check_mapping(self) -> Self:
        try:
            self.mapping()
        except UsageError as error:
            raise ValueError(as_in_the_file(error)) from None
        if self.clean_up and not self.has_endings:
            raise ValueError(
                "`clean_up` takes only finished executions, and none ends without `completed_on`"
            )
        return self

    @property
    def own_id_column(self) -> str | None:
        """The column that gives an event's id in place of the primary key."""
        return self.id_column or ("event_id" if self.format == "noetl" else None)

    @property
    def has_endings(self) -> bool:
        return bool(self.format or self.completed_on or self.failed_on or self.cancelled_on)

    def mapping(self) -> ImportOptions:
        by_field = {
            "execution_id_column": self.execution_column,
            "event_type_column": self.type_column,
            "event_id_column": self.id_column,
            "parent_id_column": self.parent_column,
        }
        return import_options(dict(self) | by_field | _ONLY_FOR_FILES)
