"""PostgreSQL as operators run it: behind a pooler, beside a standby, and in an old encoding."""

from contextlib import closing

import psycopg
import pytest

from ebbtide.importers.table.database import Database
from ebbtide.views.database import Views, ViewsUnavailable
from ebbtide.views.postgres import parse_url
from tests.support.ports import free_port
from tests.support.postgres import local_server, pgbouncer
from tests.support.rig import execution


async def test_the_views_work_behind_pgbouncer_in_transaction_mode(rig, postgres_url):
    with pgbouncer(postgres_url) as pooled:
        log = await rig(database_url=pooled)
        for name in "abc":
            await log.seal(execution(name))
            await log.settle()
        for name in "abcabc":
            assert await log.history(name, "archive") == execution(name)
        await log.restart()


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
async def test_init_refuses_a_database_that_cannot_hold_every_id(rig, postgres_server, encoding):
    with pytest.raises(ViewsUnavailable, match=f"its encoding is {encoding}.*ENCODING 'UTF8'"):
        await rig(database_url=postgres_server.new_url(encoding))


def test_of_several_hosts_the_primary_is_used(postgres_url, postgres_server):
    with local_server() as standby:
        standby.become_standby()
        hosts = (
            f"127.0.0.1:{free_port()},127.0.0.1:{standby.port},{postgres_server.host}:{postgres_server.port}"
        )
        url = f"{postgres_url.partition('@')[0]}@{hosts}/postgres"
        with psycopg.connect(url) as first_that_answers:
            assert first_that_answers.execute("SELECT pg_is_in_recovery()").fetchone() == (True,)
        with closing(Views(url)) as views, closing(Database(url, 0, print)) as source:
            assert views.run_now(lambda c: c.exec_driver_sql("SELECT pg_is_in_recovery()").one()) == (False,)
            assert source.read(lambda c: c.execute("SELECT pg_is_in_recovery()").fetchone()) == (False,)


@pytest.mark.parametrize(
    ("servers", "host", "query"),
    [("a", "a", {}), ("a:1,[::1]", None, {"host": "a,::1", "port": "1,5432"})],
)
def test_a_password_may_hold_a_comma_or_a_slash(servers, host, query):
    url = parse_url(f"postgresql://me:s3,c/ret@{servers}/views")
    assert (url.password, url.host, url.query, url.database) == ("s3,c/ret", host, query, "views")
