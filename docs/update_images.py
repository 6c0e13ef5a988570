"""Takes the manual's picture from the demo's page: `python docs/update_images.py OUT/report.html`."""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

IMAGES = Path(__file__).parent / "images"

with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    page.set_viewport_size({"width": 1120, "height": 800})
    page.goto(Path(sys.argv[1]).resolve().as_uri())
    page.add_style_tag(content="button { display: none }")
    bottom = page.evaluate("document.querySelector('.opening').getBoundingClientRect().bottom")
    page.screenshot(path=IMAGES / "report.png", clip={"x": 0, "y": 0, "width": 1120, "height": bottom + 12})
