"""Opens a report in the Chromium found on PATH."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def browser():
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        yield chromium
        chromium.close()


def visit(chromium, path, width=1280):
    """The page, and a list that collects its errors and every request but that for the file itself."""
    page, problems = chromium.new_page(viewport={"width": width, "height": 844}, offline=True), []
    page.set_default_timeout(120_000)
    page.on("console", lambda message: message.type in ("error", "warning") and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("request", lambda request: request.url != path.as_uri() and problems.append(request.url))
    page.goto(path.as_uri())
    return page, problems
