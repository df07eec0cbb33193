"""A headless Chromium, driven over its DevTools pipe with a user's clicks and keys, for pages on loopback."""

import asyncio
import base64
import itertools
import json
import os
import signal
import subprocess
import threading
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.choice import fail_if_real_servers_are_required, find_program

AXE = Path(__file__).parents[2] / ".tools/axe-core/node_modules/axe-core/axe.min.js"
DESKTOP, PHONE = (1440, 900), (375, 740)
_KEYS = {
    "Tab": 9,
    "Enter": 13,
    "End": 35,
    "Home": 36,
    "ArrowLeft": 37,
    "ArrowUp": 38,
    "ArrowDown": 40,
    "/": 191,
}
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
    "--force-prefers-reduced-motion",
    # The address bar is a web page too, and takes seconds to start.
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
)
# Chromium reads commands from descriptor 3 and answers on 4.
_WITH_PIPES = 'exec "$0" "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1'


class PageError(Exception):
    pass


class Browser:
    """It blocks, and belongs to no event loop, so that one serves many tests."""

    def __init__(self, process):
        self._process = process
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        self._unread = bytearray()
        self.complaints = []
        """Uncaught errors, and whatever the Content-Security-Policy blocked."""

    def _call(self, method, params, session):
        with self._lock:
            number = next(self._numbers)
            command = {"id": number, "method": method, "params": params, **session}
            self._process.stdin.write(json.dumps(command).encode() + b"\0")
            self._process.stdin.flush()
            while (message := self._read()).get("id") != number:
                details = message.get("params", {})
                if "exceptionDetails" in details or details.get("entry", {}).get("source") == "security":
                    self.complaints.append(details)
        if "error" in message:
            raise PageError(message["error"])
        return message["result"]

    def _read(self):
        while (end := self._unread.find(0)) < 0:
            if not (more := self._process.stdout.read1(1 << 20)):
                raise EOFError("Chromium has exited")
            self._unread += more
        message = json.loads(self._unread[:end])
        del self._unread[: end + 1]
        return message

    async def call(self, method, session=None, /, **params):
        return await asyncio.to_thread(self._call, method, params, session or {})

    @asynccontextmanager
    async def page(self, url, downloads):
        """A tab with empty storage and an empty cache. Any complaint fails the test."""
        clipboard = ["clipboardReadWrite", "clipboardSanitizedWrite"]
        await self.call("Browser.grantPermissions", permissions=clipboard, origin=url)
        await self.call("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(downloads))
        target = await self.call("Target.createTarget", url="about:blank")
        try:
            page = Page(
                self, await self.call("Target.attachToTarget", **target, flatten=True), url, downloads
            )
            self.complaints.clear()
            await page.call("Storage.clearDataForOrigin", origin=url, storageTypes="local_storage")
            await page.call("Network.clearBrowserCache")
            await page.call("Runtime.enable")
            await page.call("Log.enable")
            await page.call("Emulation.setFocusEmulationEnabled", enabled=True)
            await page.emulate(DESKTOP)
            yield page
            await page.evaluate("0")
            assert self.complaints == []
        finally:
            await self.call("Target.closeTarget", **target)


class Page:
    def __init__(self, browser, session, url, downloads):
        self._browser, self._session, self._downloads = browser, session, downloads
        self.url = url

    async def call(self, method, **params):
        return await self._browser.call(method, self._session, **params)

    async def evaluate(self, expression):
        answer = await self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        if "exceptionDetails" in answer:
            raise PageError(answer["result"].get("description"))
        return answer["result"].get("value")

    async def open(self, address):
        await self.call("Page.navigate", url=f"{self.url}/#/{address}")

    async def reload(self):
        await self.evaluate("window.old = true")
        await self.call("Page.reload")
        await self.until("!window.old")

    async def back(self):
        await self.evaluate(
            "new Promise(done => { addEventListener('hashchange', () => done()); history.back() })"
        )

    async def emulate(self, size, scheme="light", scale=1):
        metrics = {"width": size[0], "height": size[1], "deviceScaleFactor": scale, "mobile": size[0] < 600}
        await self.call("Emulation.setDeviceMetricsOverride", **metrics)
        await self.call(
            "Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}]
        )
        await self.drawn()

    async def drawn(self):
        await self.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")

    async def until(self, expression, seconds=45):
        """Wait for a value other than false, null or undefined."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with suppress(PageError):  # The page may be loading.
                if (found := await self.evaluate(expression)) is not None and found is not False:
                    return found
            await asyncio.sleep(0.03)
        seen = await self.evaluate("location.hash + '\\n' + document.body.innerText.slice(0, 5000)")
        raise AssertionError(f"never true: {expression}\n{seen}\n{self._browser.complaints}")

    async def shows(self, selector, text=""):
        """Wait until a visible element holds the text, and return all that it holds."""
        return await self.until(f"{_element(selector, text)}?.textContent")

    async def lacks(self, selector, text=""):
        await self.until(f"!{_element(selector, text)}")

    async def lists(self, selector, texts):
        """Wait until these elements are just these texts, in order."""
        await self.until(f"JSON.stringify({_texts(selector)}) === JSON.stringify({json.dumps(texts)})")

    async def texts(self, selector):
        return await self.evaluate(_texts(selector))

    async def click(self, selector, text=""):
        """With the mouse, once the element is at rest and nothing covers it."""
        x, y = await self.until(f"""(async e => {{
            e.scrollIntoView({{block: "nearest"}});
            const middle = () => (r => [r.x + r.width / 2, r.y + r.height / 2])(e.getClientRects()[0]);
            const at = middle();
            await new Promise(requestAnimationFrame);
            const uncovered = e.contains(document.elementFromPoint(...at));
            return !e.disabled && String(at) == middle() && uncovered && at;
        }})({_element(selector, text)})""")
        for kind in ("mousePressed", "mouseReleased"):
            await self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    async def press(self, *keys):
        for key in keys:
            text = {"Enter": "\r", "/": "/"}.get(key, "")
            for kind in ("keyDown", "keyUp"):
                await self.call(
                    "Input.dispatchKeyEvent", type=kind, key=key, text=text, windowsVirtualKeyCode=_KEYS[key]
                )

    async def type(self, selector, text, *keys):
        """In place of what the field holds."""
        await self.until(f"(e => (e.focus(), e.select(), true))({_element(selector, '')})")
        await self.call("Input.insertText", text=text)
        await self.press(*keys)

    async def choose(self, selector, value):
        chosen = f"e.value = {json.dumps(value)}, e.dispatchEvent(new Event('change'))"
        await self.until(f"(e => ({chosen}))({_element(selector, '')})")

    async def copied(self, selector, text=""):
        await self.evaluate("navigator.clipboard.writeText('')")
        await self.click(selector, text)
        return await self.until("navigator.clipboard.readText().then(text => text || null)")

    async def downloaded(self, selector, name):
        await self.click(selector)
        async with asyncio.timeout(45):
            while not (file := self._downloads / name).exists():
                await asyncio.sleep(0.03)
        content = file.read_bytes()
        file.unlink()
        return content

    async def picture(self, *, whole=False):
        size = (await self.call("Page.getLayoutMetrics"))["cssContentSize"]
        beyond = {"clip": size | {"scale": 1}, "captureBeyondViewport": True} if whole else {}
        return base64.b64decode((await self.call("Page.captureScreenshot", **beyond))["data"])

    async def violations(self):
        """What axe-core finds, by all its usual rules."""
        if not AXE.exists():
            fail_if_real_servers_are_required("axe-core is not installed")
            pytest.skip("axe-core is not installed: run `make axe-core`")
        if not await self.evaluate("Boolean(window.axe)"):
            await self.evaluate(f"{AXE.read_text()};0")
        options = {"resultTypes": ["violations"], "preload": False}
        return await self.evaluate(f"""axe.run({json.dumps(options)}).then(({{violations}}) =>
            violations.flatMap(rule => rule.nodes.map(node => node.html + node.failureSummary)))""")


def _element(selector, text):
    return (
        f"[...document.querySelectorAll({json.dumps(selector)})]"
        f".find(e => e.checkVisibility() && e.textContent.includes({json.dumps(text)}))"
    )


def _texts(selector):
    return f"[...document.querySelectorAll({json.dumps(selector)})].map(e => e.textContent)"


@contextmanager
def chromium(profile):
    program = find_program("chromium")
    if program is None:
        fail_if_real_servers_are_required("chromium is not on PATH")
        pytest.skip("chromium is not on PATH")
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    command = (
        "sh",
        "-c",
        _WITH_PIPES,
        program,
        *_FLAGS,
        *as_root,
        f"--user-data-dir={profile}",
        "about:blank",
    )
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
    ) as process:
        try:
            yield Browser(process)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
