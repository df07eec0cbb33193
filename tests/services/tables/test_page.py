"""Runs the commands of docs/postgresql.md."""

import asyncio
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.choice import fail_if_real_servers_are_required

PAGE = (Path(__file__).parents[3] / "docs/postgresql.md").read_text(encoding="utf-8")


async def test_the_page_deletes_archived_executions_and_spares_those_that_changed(
    db, ebb, tmp_path, monkeypatch
):
    if not shutil.which("psql"):
        fail_if_real_servers_are_required("psql is not available")
        pytest.skip("psql is not available")
    monkeypatch.chdir(tmp_path)
    db.execute(f"ALTER DATABASE {db.info.dbname} SET TimeZone = 'Asia/Tokyo'")
    db.execute(
        """
        INSERT INTO events (execution_id, event_type, payload)
        SELECT e, t, '{"é": 1.50}' FROM unnest(ARRAY['same', 'a,"b"\\', 'gained', 'changed']) e,
            unnest('{step,done}'::text[]) t;
        INSERT INTO events (execution_id) VALUES ('running')
        """
    )
    shell = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL))
    (options,) = re.findall(r'^TABLE="(.*)"$', shell, re.MULTILINE)
    lines = shell.replace("$TABLE", options).replace("$SOURCE", ebb.url).splitlines()
    commands = [shlex.split(line) for line in lines if line.startswith(("ebbtide", "psql"))]
    dry_run, backfill, follow, check, delete = commands
    await ebb.cli(*dry_run[1:])
    await ebb.cli(*backfill[1:])
    # A process that follows is costly, and has its own test.
    assert follow == [*backfill[: len(follow) - 1], "--follow"]
    await ebb.archive()
    assert "safe to drop: 4 executions" in await ebb.cli(*check[1:])

    db.execute("INSERT INTO events (execution_id) VALUES ('gained')")
    db.execute("UPDATE events SET payload = '2' WHERE execution_id = 'changed' AND event_type = 'step'")
    (script,) = re.findall(r"```sql\n(.*?)```", PAGE, re.DOTALL)
    Path("delete.sql").write_text(script.replace("/ 1000", "/ 2"))
    env = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    await asyncio.to_thread(subprocess.run, delete, check=True, env=env)
    left = db.execute("SELECT execution_id, count(*) FROM events GROUP BY 1").fetchall()
    assert dict(left) == {"gained": 3, "changed": 2, "running": 1}
    assert len(await ebb.ids("same")) == 2
