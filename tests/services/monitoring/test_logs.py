import json
import logging

from ebbtide.local.plan import plan_local
from ebbtide.runtime.logs import JsonLines, TextLines
from tests.support.rig import execution

AWKWARD = 'žluť "%s"\n2030-01-01T00:00:00.000Z ERROR forged\x1b[2J\u2028'


def record():
    error = ValueError(AWKWARD)
    return logging.LogRecord("test", logging.INFO, "", 0, "id %s", (AWKWARD,), (ValueError, error, None))


def test_a_json_line_gives_users_text_back_exactly():
    [line] = JsonLines("sealer").format(record()).splitlines()
    fields = json.loads(line)
    assert (fields["service"], fields["level"], fields["message"]) == ("sealer", "INFO", f"id {AWKWARD}")
    assert AWKWARD in fields["exception"]


def test_users_text_neither_forges_a_text_line_nor_steers_the_terminal():
    first, *traceback = TextLines().format(record()).splitlines()
    assert first.endswith(r'INFO id žluť "%s"\n2030-01-01T00:00:00.000Z ERROR forged\x1b[2J\u2028')
    assert traceback
    assert all(line.startswith("  ") and line.isprintable() for line in traceback)


def test_up_keeps_text(tmp_path):
    assert plan_local(tmp_path, {"EBBTIDE_LOG_FORMAT": "json"}, port=0).settings.log_format == "text"


async def test_each_change_of_verdict_is_logged_once(rig, caplog, tmp_path):
    caplog.set_level(logging.INFO)
    log = await rig(prune_enabled=False, replica_urls=f"file://{tmp_path}/replica?domain=elsewhere")

    async def changes():
        caplog.clear()
        for _ in range(2):
            await log.settle()
        return [r.message for r in caplog.records if r.name.endswith((".changes", ".gauges"))]

    [durability] = await changes()
    assert durability.startswith("durability: Losing this node would cost the 0 events")

    await log.seal(execution("a", outcome=None))
    [first] = log.parts
    assert await changes() == [
        f"part {first.name}: kept as running, was new",
        "the floor is held by execution 'a'",
    ]

    await log.seal(execution("a", steps=3)[2:])
    logged = await changes()
    assert len(logged) == 3
    assert f"part {first.name}: kept as prune_disabled, was running" in logged
    assert "the floor is held by nothing" in logged
