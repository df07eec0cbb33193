"""The parts of the manual that tests run."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
_BLOCK_OR_HEADING = re.compile(r"^```(\w*)\n(.*?)^```|^#+ ([^\n]*)", re.M | re.S)


def runbook():
    return (DOCS / "monitoring.md").read_text(encoding="utf-8").partition("\n## Runbook\n")[2]


def examples():
    """The heading, language and text of each example of a query, in order."""
    heading, page = "", (DOCS / "querying.md").read_text(encoding="utf-8").partition("\n## Exporting\n")[0]
    for language, text, title in _BLOCK_OR_HEADING.findall(page):
        heading = title or heading
        if text:
            yield heading, language, text


def sql_under(heading):
    return "".join(text for title, language, text in examples() if (title, language) == (heading, "sql"))


def plain_duckdb_set_up(archive):
    return sql_under("DuckDB alone").replace("data/archive", str(archive))
