"""A web service that serves from saved prices, with as many workers as you like.

    pip install flask gunicorn
    SHOP=/srv/shop gunicorn --workers 2 --bind 127.0.0.1:8000 service:app

The folder `SHOP` holds `prices.json`, its lift if it has one, and today's `items.csv`. To change one, write
the new file beside it and rename it. Every worker takes it up within `SHOP_SECONDS`, and saves its state in
`states/` as often. Do not pass --preload, since each worker must claim its own state.
"""

import atexit
import logging
import os
import threading
import time
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from flask import Flask, request

import recbole_fair as rf

FOLDER = Path(os.environ.get("SHOP", "."))
PRICES, ITEMS, STATES = FOLDER / "prices.json", FOLDER / "items.csv", FOLDER / "states"
SECONDS = float(os.environ.get("SHOP_SECONDS", "10"))
OPTIONAL = ("history", "key", "k", "shown", "user")


class Worker:
    """This process's controller, kept in step with the files."""

    def __init__(self) -> None:
        self._claim, self._state = claim_state_file()
        self._versions, self._lock = file_versions(), threading.Lock()
        self._server = rf.Controller(todays_prices(), self._state if self._state.exists() else None)

    def recommend(self, asked: dict[str, Any]) -> list[Any]:
        """The list for the JSON body of a request."""
        options = {name: asked[name] for name in OPTIONAL if name in asked}
        with self._lock:  # so that no list goes to a controller that has just been replaced
            return self._server.recommend(asked.get("item_ids"), asked.get("scores"), **options)

    def verdict(self) -> dict[str, Any]:
        """The rules over all workers' lists, as they last saved them."""
        self.save()
        total = rf.Controller.combine(STATES.glob("*.json"), self._server.prices)
        return {
            "requests": total.requests,
            "met": not total.shortfall,
            "rules": [verdict.summary.model_dump() for verdict in total.rules],
            "recent": [verdict.summary.model_dump() for verdict in total.recent],
            "counts": total.counts,
        }

    def save(self) -> None:
        """Write this worker's state."""
        self._server.save(self._state)

    def keep_up(self) -> None:
        """For ever: take up new files, and save. If a file is refused, serving goes on as it was."""
        while True:
            time.sleep(SECONDS)
            try:
                self._take_up_changes()
                self.save()
            except (rf.InputError, OSError):
                logging.exception("Serving goes on with the last good prices and items.")

    def _take_up_changes(self) -> None:
        earlier, self._versions = self._versions, file_versions()
        if self._versions[PRICES] != earlier[PRICES]:
            prices = todays_prices()
            with self._lock:
                self._server = rf.Controller(prices, carry_over=self._server)
        elif self._versions[ITEMS] != earlier[ITEMS]:
            self._server.update_items(ITEMS)


def claim_state_file() -> tuple[FileLock, Path]:
    """The first state that no living worker holds, so that a new worker goes on where a dead one stopped."""
    STATES.mkdir(exist_ok=True)
    for number in count():
        claim = FileLock(STATES / f"{number}.lock")
        try:
            claim.acquire(blocking=False)
            break
        except Timeout:
            continue
    return claim, STATES / f"{number}.json"


def file_versions() -> dict[Path, int]:
    """When the prices and the items were last written."""
    return {path: path.stat().st_mtime_ns for path in (PRICES, ITEMS)}


def todays_prices() -> rf.Prices:
    """The fitted prices on today's catalogue."""
    return rf.Prices.load(PRICES).with_items(ITEMS)


app, worker = Flask(__name__), Worker()
threading.Thread(target=worker.keep_up, daemon=True).start()
atexit.register(worker.save)


@app.post("/recommend")
def recommend() -> dict[str, Any]:
    """Takes `item_ids` and `scores`, and any of `OPTIONAL`, as `Controller.recommend` does."""
    asked = request.get_json()
    if not isinstance(asked, dict):
        raise rf.InputError("Send a JSON object with item_ids and scores.")
    return {"item_ids": worker.recommend(asked)}


@app.get("/verdict")
def verdict() -> dict[str, Any]:
    """Whether the rules hold, over all workers."""
    return worker.verdict()


@app.errorhandler(rf.InputError)
def refuse(error: rf.InputError) -> tuple[dict[str, str], int]:
    """A bad request gets its reason."""
    return {"error": str(error)}, 400
