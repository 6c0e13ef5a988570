"""Audits, compares and serves in the current folder, with only the light distribution installed."""

import json
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from urllib.request import Request, urlopen

import numpy as np
import pandas as pd

import recbole_fair as rf

EXAMPLES = Path(__file__).parents[1] / "examples"
RULES = ["--group-column=brand", "--rule=brand<=15%", "--rule=brand<=2 per list"]


def command(*arguments: str) -> int:
    return subprocess.run(["recbole-fair", *arguments], check=False).returncode


assert not any(map(find_spec, ["torch", "recbole", "ray", "ot"]))
assert Path(rf.__file__).is_relative_to(sys.prefix)

random = np.random.default_rng(0)
items = pd.DataFrame({"item_id": range(60), "brand": np.arange(60) // 6})
scores = pd.DataFrame({"user_id": np.repeat(range(300), 60), "item_id": np.tile(range(60), 300)})
scores["score"] = random.normal(size=len(scores)) - scores.item_id / 20
best = scores.sort_values("score", ascending=False).groupby("user_id").head(10)
items.to_csv("items.csv", index=False)
scores.to_csv("scores.csv", index=False)
best.to_csv("served.csv", index=False)

assert command("audit", "--lists=served.csv", "--items=items.csv", *RULES, "--output=audit") == 3
assert command("compare", "--scores=scores.csv", "--items=items.csv", *RULES, "--output=compare") == 0
assert rf.Results.load("compare").rows[-1].complies
assert command("report", "compare") == 0
assert command() == 2  # the demo needs the full install

lift = rf.Lift.fit(best[["user_id", "item_id"]])
assert np.isfinite(lift.rescore([1, 2, 3], None, [4, 5])).all()

saving = ["--output=lists.csv", "--save-prices=prices.json"]
assert command("rerank", "--scores=scores.csv", "--items=items.csv", *RULES, *saving) == 0
with socket.create_server(("127.0.0.1", 0)) as listener:
    server = subprocess.Popen(
        [
            "gunicorn",
            "--timeout=300",
            f"--bind=fd://{listener.fileno()}",
            f"--pythonpath={EXAMPLES}",
            "service:app",
        ],
        pass_fds=[listener.fileno()],
    )
    address = f"http://127.0.0.1:{listener.getsockname()[1]}/recommend"
try:
    body = json.dumps({"item_ids": list(range(60)), "scores": list(range(60, 0, -1))}).encode()
    with urlopen(Request(address, body, {"Content-Type": "application/json"}), timeout=300) as answer:
        shown = json.load(answer)["item_ids"]
finally:
    server.terminate()
    server.wait()
assert len(shown) == 10 and np.bincount(items.brand[shown]).max() == 2
