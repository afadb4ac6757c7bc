"""The system's Chromium, in a network with only loopback."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.helpers import needs
from tests.rigs.network import loopback_only

_TIMEOUT_MS = 60_000


@contextmanager
def chromium():
    """A headless Chromium. Servers that are started meanwhile share its network.

    Hold it for one module at most, since all that while the thread is in that network and has an event loop.
    """
    program = needs.program("chromium")
    expect.set_options(timeout=_TIMEOUT_MS)
    with (
        loopback_only(),
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=program) as browser,
    ):
        yield browser


@contextmanager
def new_page(browser):
    """A page whose `requests` lists the addresses asked for. A script's error or a blocked load fails."""
    with browser.new_context(viewport={"width": 1400, "height": 1000}) as context:
        page, faults = context.new_page(), []
        page.requests = []
        page.set_default_timeout(_TIMEOUT_MS)
        page.on("request", lambda request: page.requests.append(request.url))
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        yield page
    assert faults == []
