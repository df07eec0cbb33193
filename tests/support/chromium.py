"""A headless Chromium, driven over its DevTools pipe, for pages on loopback."""

import asyncio
import itertools
import json
import os
import signal
import time
from contextlib import asynccontextmanager, suppress

import pytest

from tests.support.choice import fail_if_real_servers_are_required, find_program

_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-extensions",
    "--disable-dev-shm-usage",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
)
# Chromium reads commands from descriptor 3 and answers on 4.
_WITH_PIPES = 'exec "$0" "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1'


class PageError(Exception):
    pass


class Page:
    def __init__(self, process):
        self._process = process
        self._numbers = itertools.count(1)
        self._session = {}
        self.complaints = []
        """Uncaught errors, and whatever the Content-Security-Policy blocked."""

    async def attach(self):
        target = await self.call("Target.createTarget", url="about:blank")
        self._session = await self.call("Target.attachToTarget", **target, flatten=True)
        await self.call("Runtime.enable")
        await self.call("Log.enable")

    async def call(self, method, **params):
        number = next(self._numbers)
        command = {"id": number, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(command).encode() + b"\0")
        while True:
            message = json.loads((await self._process.stdout.readuntil(b"\0"))[:-1])
            if message.get("id") == number:
                if "error" in message:
                    raise PageError(message["error"])
                return message["result"]
            details = message.get("params", {})
            if "exceptionDetails" in details or details.get("entry", {}).get("source") == "security":
                self.complaints.append(details)

    async def evaluate(self, expression):
        answer = await self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        if "exceptionDetails" in answer:
            raise PageError(answer["result"].get("description"))
        return answer["result"].get("value")

    async def shows(self, selector, text=""):
        """Wait until a visible element holds the text, and return all that it holds."""
        expression = (
            f"[...document.querySelectorAll({json.dumps(selector)})].filter(e => e.checkVisibility())"
            f".map(e => e.textContent).find(t => t.includes({json.dumps(text)}))"
        )
        deadline = time.monotonic() + 45
        while time.monotonic() < deadline:
            with suppress(PageError):  # The page may be loading.
                if (found := await self.evaluate(expression)) is not None:
                    return found
            await asyncio.sleep(0.1)
        seen = await self.evaluate("document.body.innerText")
        raise AssertionError(f"no {selector} with {text!r} in:\n{seen}\n{self.complaints}")

    async def click(self, selector):
        await self.evaluate(f"document.querySelector({json.dumps(selector)}).click()")

    async def submit(self, form, **values):
        for name, value in values.items():
            await self.evaluate(f"document.getElementById({json.dumps(name)}).value = {json.dumps(value)}")
        await self.click(f"{form} button")


@asynccontextmanager
async def chromium(profile):
    program = find_program("chromium")
    if program is None:
        fail_if_real_servers_are_required("chromium is not on PATH")
        pytest.skip("chromium is not on PATH")
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    process = await asyncio.create_subprocess_exec(
        *("sh", "-c", _WITH_PIPES, program, *_FLAGS, *as_root, f"--user-data-dir={profile}"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        limit=64 * 1024 * 1024,
        start_new_session=True,
    )
    try:
        page = Page(process)
        await page.attach()
        yield page
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.stdin.close()
        await process.wait()
