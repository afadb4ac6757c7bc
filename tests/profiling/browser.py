"""A real Chromium with no network, driven over its debugging pipe."""

import json
import os
import subprocess
from contextlib import contextmanager

from tests import needs
from tests.rigs.command import until


class Page:
    def __init__(self, requests, replies):
        self.events = []
        self._requests, self._replies, self._unread = requests, replies, b""
        self._count, self._session = 0, {}
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", flatten=True, **target)
        for domain in ("Log", "Network", "Runtime"):
            self.send(f"{domain}.enable")

    def send(self, method, **params):
        self._count += 1
        request = {"id": self._count, "method": method, "params": params, **self._session}
        os.write(self._requests, json.dumps(request).encode() + b"\0")
        while (message := self._receive()).get("id") != self._count:
            self.events.append(message)
        assert "result" in message, message
        return message["result"]

    def open(self, path):
        self.events.clear()
        self.send("Page.navigate", url=path.as_uri())
        until(lambda: self.value(f"location.href == {path.as_uri()!r} && document.readyState == 'complete'"))

    def value(self, expression):
        return self.send("Runtime.evaluate", expression=expression, returnByValue=True)["result"].get("value")

    def texts(self, selector):
        return self.value(f"[...document.querySelectorAll({selector!r})].map(found => found.textContent)")

    def click(self, selector, containing=""):
        x, y = self.value(f"""(() => {{
            const found = [...document.querySelectorAll({selector!r})]
                .find(found => found.textContent.includes({containing!r}));
            found.scrollIntoView({{block: "center"}});
            const box = found.getBoundingClientRect();
            return [box.x + box.width / 2, box.y + box.height / 2];
        }})()""")
        for kind in ("mousePressed", "mouseReleased"):
            self.send("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def seen(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]

    def _receive(self):
        while b"\0" not in self._unread:
            chunk = os.read(self._replies, 1 << 20)
            assert chunk, "the browser has ended"
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)


@contextmanager
def browser(folder):
    needs.root()
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--remote-debugging-pipe",
        "--window-size=1300,900",
    ]
    # It takes requests on descriptor 3 and replies on 4.
    shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "browser"]
    command = ["unshare", "--net", *shell, needs.program("chromium"), *flags, f"--user-data-dir={folder}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Page(process.stdin.fileno(), process.stdout.fileno())
        finally:
            process.terminate()
