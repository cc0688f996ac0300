"""One tab of Chromium or Firefox, behind the few things that a reader does."""

import json
import shutil
import subprocess
import time
from contextlib import contextmanager
from itertools import count

from playwright.sync_api import Error, sync_playwright
from websockets.sync.client import connect

PATIENCE = 120  # seconds; only a failing test waits this long
FIREFOX = shutil.which("firefox") or shutil.which("firefox-esr")


class LeftThePageError(Exception):
    """A script was cut short by a navigation, or threw."""


class Tab:
    """Each step waits until the page has drawn what its address asks for."""

    site = ""

    def value(self, script):
        return json.loads(self.evaluate(f"(async () => JSON.stringify(await ({script}) ?? null))()"))

    def wait(self, script):
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                if self.value(f"Boolean({script})"):
                    return self
            except LeftThePageError:
                pass
            assert time.monotonic() < deadline and not self.trouble, (script, self.trouble)
            time.sleep(0.05)

    def drawn(self):
        return self.wait("!window.leaving && document.documentElement.dataset.drawn === location.search")

    def leave(self, action):
        self.value("(window.leaving = true, addEventListener('pageshow', () => (window.leaving = false)))")
        action()
        return self.drawn()

    def open(self, address):
        self.navigate(f"{self.site}/{address}")
        return self.drawn()

    def back(self):
        return self.leave(lambda: self.value("setTimeout(() => history.back(), 50)"))

    def reload(self):
        return self.leave(lambda: self.value("setTimeout(() => location.reload(), 50)"))

    def each(self, selector, script="e.innerText.replace(/\\s+/g, ' ').trim()"):
        """The text, or else `script`, of each visible element `e`."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})].filter((e) => e.checkVisibility())"
        return self.value(f"{found}.map((e) => {script})")

    def text(self, selector="main"):
        return " | ".join(self.each(selector))

    def on(self, selector, text, script):
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        wanted = json.dumps(text)
        fits = f"(e) => e.ariaLabel?.startsWith({wanted}) || e.textContent.includes({wanted})"
        return self.value(f"((e) => {script})({found}.find({fits}))")

    def click(self, selector, text=""):
        """With the pointer, so that whatever covers the element gets in the way."""
        middle = "((r) => [r.x + r.width / 2, r.y + r.height / 2])(e.getClientRects()[0])"
        self.point_and_click(*self.on(selector, text, f"(e.scrollIntoView({{block: 'center'}}), {middle})"))
        return self

    def follow(self, selector, text=""):
        return self.leave(lambda: self.click(selector, text))

    def fill(self, selector, value):
        events = "['input', 'change'].map((name) => e.dispatchEvent(new Event(name)))"
        self.on(selector, "", f"(e.value = {json.dumps(value)}, {events})")
        return self

    def choose(self, name, value):
        return self.fill(f"select[name={name}]", value).drawn()

    def search(self, query):
        return self.fill("#search", query).drawn()

    def focus(self, selector, text=""):
        self.on(selector, text, "e.focus()")
        return self

    @property
    def focused(self):
        return self.value("document.activeElement.ariaLabel ?? document.activeElement.textContent")


class ChromiumTab(Tab):
    def __init__(self, page):
        self.page, self.trouble = page, []
        page.on("console", lambda message: self.trouble.append(message.text))
        page.on("pageerror", lambda error: self.trouble.append(error))
        page.on("request", lambda r: r.url.startswith((self.site, "data:")) or self.trouble.append(r.url))

    def evaluate(self, script):
        try:
            return self.page.evaluate(script)
        except Error as error:
            raise LeftThePageError(error) from None

    def navigate(self, url):
        self.page.goto(url)

    def resize(self, width, height):
        self.page.set_viewport_size({"width": width, "height": height})

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def point_and_click(self, x, y):
        self.page.mouse.click(x, y)


class FirefoxTab(Tab):
    """Speaks WebDriver BiDi, since Playwright needs a build of Firefox of its own."""

    KEYS = {"Tab": 4, "Enter": 7, "End": 16, "Home": 17, "ArrowUp": 19, "ArrowRight": 20, "ArrowDown": 21}  # noqa: RUF012

    def __init__(self, socket):
        self.socket, self.numbers, self.trouble = socket, count(), []
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])
        self.context = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **params):
        number = next(self.numbers)
        self.socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (reply := json.loads(self.socket.recv(PATIENCE))).get("id") != number:
            self.trouble.append(reply["params"]["text"])
        if reply["type"] == "error" or reply["result"].get("type") == "exception":
            raise LeftThePageError(reply)
        return reply["result"]

    def evaluate(self, script):
        reply = self.send(
            "script.evaluate", expression=script, target={"context": self.context}, awaitPromise=True
        )
        return reply["result"]["value"]

    def navigate(self, url):
        self.send("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def resize(self, width, height):
        self.send(
            "browsingContext.setViewport", context=self.context, viewport={"width": width, "height": height}
        )

    def perform(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self.send("input.performActions", context=self.context, actions=[source])

    def press(self, *keys):
        codes = [chr(0xE000 + self.KEYS[key]) if key in self.KEYS else key for key in keys]
        self.perform("key", [{"type": way, "value": code} for code in codes for way in ("keyDown", "keyUp")])

    def point_and_click(self, x, y):
        buttons = [{"type": way, "button": 0} for way in ("pointerDown", "pointerUp")]
        self.perform("pointer", [{"type": "pointerMove", "x": int(x), "y": int(y)}, *buttons])


@contextmanager
def chromium(_folder):
    with sync_playwright() as playwright:
        yield ChromiumTab(playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page())


@contextmanager
def firefox(folder):
    # One process for all pages starts far fewer than one for each site.
    settings = {
        "fission.autostart": False,
        "dom.ipc.processPrelaunch.enabled": False,
        "ui.useOverlayScrollbars": 1,
    }
    (folder / "user.js").write_text(
        "".join(f'user_pref("{k}", {json.dumps(v)});\n' for k, v in settings.items())
    )
    command = [FIREFOX, "--headless", "--no-remote", "--profile", folder, "--remote-debugging-port", "0"]
    log = folder / "log.txt"
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            while "ws://" not in log.read_text():
                assert process.poll() is None, log.read_text()
                time.sleep(0.1)
            address = "ws://" + log.read_text().partition("ws://")[2].split()[0]
            with connect(
                f"{address}/session", proxy=None, open_timeout=PATIENCE, ping_interval=None
            ) as socket:
                yield FirefoxTab(socket)
        finally:
            process.terminate()
