"""The example service under gunicorn, on a loopback port that the test opens itself."""

import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

import pytest

import recbole_fair as rf
from tests.serving import shop
from tests.serving.test_catalogue import with_new_brand

ROOT = Path(__file__).parents[2]


@contextmanager
def service(folder):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "gunicorn", "--workers=2", f"--bind=fd://{listener.fileno()}"]
        environment = os.environ | {"SHOP": str(folder), "SHOP_SECONDS": "0.2", "HOME": str(folder)}
        process = subprocess.Popen(
            [*command, "--timeout=300", f"--pythonpath={ROOT / 'examples'}", "service:app"],
            env=environment,
            cwd=folder,
            pass_fds=[listener.fileno()],
        )
        port = listener.getsockname()[1]

    def ask(path, body=None):
        connection = HTTPConnection("127.0.0.1", port, timeout=300)
        headers = {"Content-Type": "application/json"}
        connection.request("GET" if body is None else "POST", path, body and json.dumps(body), headers)
        return json.load(connection.getresponse())

    try:
        yield ask
    finally:
        process.terminate()
        process.wait(60)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def both_states(folder, holds):
    states = [json.loads(path.read_text()) for path in folder.glob("states/*.json")]
    return len(states) == 2 and all(map(holds, states))


def serve(ask, items, count):
    bodies = [
        {"item_ids": items.item_id.tolist(), "scores": row.tolist(), "key": user}
        for user, row in enumerate(shop.scores_for(items, count))
    ]
    with ThreadPoolExecutor(4) as pool:
        return [answer["item_ids"] for answer in pool.map(ask, ["/recommend"] * count, bodies)]


@pytest.mark.slow
def test_two_workers_give_one_verdict_through_new_items_a_refit_and_a_restart(tmp_path):
    pytest.importorskip("gunicorn")
    shop.fitted().save(tmp_path / "prices.json")
    shop.catalogue().to_csv(tmp_path / "items.csv", index=False)
    today, refit = with_new_brand(), shop.fitted(seed=5)
    today.loc[today.item_id == "i0", "stock"] = "out"
    with service(tmp_path) as ask:
        wait_until(lambda: both_states(tmp_path, bool))
        earlier = serve(ask, shop.catalogue(), 500)
        assert "item_ids" in ask("/recommend", {"scores": [1]})["error"]

        today.to_csv(tmp_path / "new.csv", index=False)
        (tmp_path / "new.csv").replace(tmp_path / "items.csv")
        wait_until(lambda: both_states(tmp_path, lambda state: state["updated_prices"]))
        later = serve(ask, today, 500)

        refit.save(tmp_path / "prices.json")
        digest = rf.Prices.load(tmp_path / "prices.json").with_items(today).digest
        wait_until(lambda: both_states(tmp_path, lambda state: state["prices_digest"] == digest))
        later += serve(ask, today, 500)
    assert both_states(tmp_path, lambda state: state["requests"] > 0)
    assert not any("i0" in ids for ids in later)

    with service(tmp_path) as ask:
        verdict = ask("/verdict")
    rules = {rule["rule"]: rule for rule in verdict["rules"]}
    assert verdict["requests"] == 1500
    assert rules["target"]["value"] == pytest.approx(shop.shares(earlier + later, today, "group")["indie"])
    assert verdict["met"] == all(rule["met"] for rule in rules.values())
