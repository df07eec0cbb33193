import asyncio
import json
import os
import signal
import subprocess

from ebbtide.bus.bus import connected
from ebbtide.bus.jetstream import JetStream
from ebbtide.bus.provision import provision
from ebbtide.config.settings import load_settings
from ebbtide.domain.identity import Identity
from tests.support.system import EBBTIDE, environment


def test_watch_before_init_names_the_remedy(ebbtide, nats_server):
    result = ebbtide("watch", env={"EBBTIDE_NATS_URL": nats_server.url})
    assert result.returncode == 1
    assert "`ebbtide init`" in result.stderr


async def test_watch_misses_nothing_in_a_restart_and_warns_of_a_trim_and_a_restore(nats_server):
    settings = load_settings({"EBBTIDE_NATS_URL": nats_server.url})

    async def publish(*texts, trim=False):
        async with connected(settings, "test") as connection:
            stream = JetStream(connection, "ebbtide-lifecycle")
            for text in texts:
                await stream.append("ebbtide.commits.parts.0", b"{}")
                sequence = await stream.append("ebbtide.lifecycle.OfALaterRelease.0", text.encode())
            if trim:
                await connection.api("STREAM.PURGE.ebbtide-lifecycle", {"seq": sequence})

    async def shown():
        return json.loads(await asyncio.to_thread(watch.stdout.readline))["data"]

    async def said():
        return await asyncio.to_thread(watch.stderr.readline)

    def freeze():
        watch.send_signal(signal.SIGSTOP)
        os.waitpid(watch.pid, os.WUNTRACED)

    async with connected(settings, "test") as connection:
        await provision(connection, settings, Identity("log", 1, "first"))
    await publish("before")
    with subprocess.Popen(
        [*EBBTIDE, "watch", "--json"],
        env=environment({"nats_url": nats_server.url}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as watch:
        try:
            assert "Watching" in await said()
            freeze()
            await publish("trimmed", "kept", trim=True)
            watch.send_signal(signal.SIGCONT)
            assert "trimmed" in await said()
            assert await shown() == "kept"

            nats_server.restart()
            await publish("meanwhile")
            assert await shown() == "meanwhile"

            restored = Identity("log", 1, "second")
            async with connected(settings, "test") as connection:
                await connection.api(f"STREAM.DELETE.{settings.log}-lifecycle")
                await provision(connection, settings, restored)
            while "restored" not in (line := await said()):
                assert line
            await publish("after")
            assert await shown() == "after"
        finally:
            watch.kill()
