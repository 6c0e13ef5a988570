"""`recbole-fair compile`: compile the kernels now, so that no later run or request waits for it."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from recbole_fair.cli.flags import new_parser
from recbole_fair.errors import InputError

_N_USERS, _N_ITEMS = 120, 48


def main(argv: Sequence[str]) -> None:
    """Run the command. `argv` are the arguments that follow its name."""
    parser = new_parser(
        "compile",
        "Compile the kernels of serving, audit, compare and rerank, and keep them on disk. Run it when you "
        "build a container image. The cache is only read afterwards, so it need not stay writable.",
        "The kernels suit this machine's kind of processor. If the image runs on other kinds too, set "
        "NUMBA_CPU_NAME=generic both here and there.",
    )
    parser.add_argument("--serving-only", action="store_true", help="only what serves from saved prices")
    arguments = parser.parse_args(argv)
    from recbole_fair.serving.kernels import serve

    if serve.stats.cache_path is None:
        raise InputError("No folder for the compiled kernels can be written. Name one in NUMBA_CACHE_DIR.")
    print("Compiling. This takes a few minutes, unless it has been done.", flush=True)
    logging.disable(logging.WARNING)  # about the made-up data, and about compiling
    try:
        _serve()
        if not arguments.serving_only:
            _compare_and_audit()
    finally:
        logging.disable(logging.NOTSET)
    print(f"Done. The kernels of serving are in {serve.stats.cache_path}.")


def _serve() -> None:
    """Requests and streams that reach all of serving's kernels, with list rules and `lift` and without."""
    import pandas as pd
    import pyarrow as pa

    from recbole_fair.serving.batches import rerank_batches
    from recbole_fair.serving.controller import Controller
    from recbole_fair.serving.lift import Lift
    from recbole_fair.serving.prices import Prices

    settings = {"kl_weight": 1, "k": 2, "weighting": "log", "scale": "none", "tie_width": 0}
    groups = {"group_names": ["a", "b"], "prices": [0, 0]}
    on_users = {"grouping": "all", "definition": None, "longest": None, "names": ["x"], "weights": [0]}
    plain = Prices.parse(
        settings
        | groups
        | {"target": {"low": [0, 0.5], "high": [1, 1]}, "items": {"ids": ["1", "2"], "groups": [[0, 1]]}}
        | {"user_groups": [on_users | {"rule": "loss", "max_loss": [0.1]}]},
        "prices",
    )
    cap = groups | {"label": "cap", "grouping": "group", "on": "list", "per_list": {"max": 1}}
    items = {"ids": ["1", "2"], "groups": [[0, 1], [0, 1]]}
    capped = plain.changed({"rules": [cap | {"low": [0, 0], "high": [0, 0]}], "items": items})
    users, steps = np.indices((_N_USERS, 8)).reshape(2, -1)
    history = pd.DataFrame({"user_id": users, "item_id": (users + steps) % _N_ITEMS, "timestamp": steps})
    for prices in (plain, capped, plain.with_lift(Lift.fit(history, candidates=2))):
        server = Controller(prices)
        server.recommend([1, 2], [2, 1], history=[0], user={"all": "x"})
        list(rerank_batches([pa.record_batch({"user_id": [1], "item_id": [1], "score": [1]})], server))


def _compare_and_audit() -> None:
    """Made-up tables through every reranker, and through `optimal` with each kind of rule."""
    import pandas as pd

    from recbole_fair.experiment.on_tables import audit, compare
    from recbole_fair.reranking.problem import rerankers

    random, numbers = np.random.default_rng(0), np.arange(_N_ITEMS)
    items = pd.DataFrame({"item_id": numbers, "group": numbers % 2, "brand": numbers // 4})
    users, shown = np.indices((_N_USERS, _N_ITEMS)).reshape(2, -1)
    scores = pd.DataFrame({"user_id": users, "item_id": shown})
    scores["score"] = random.normal(size=len(scores)) - shown % 2 - shown / _N_ITEMS
    liked = scores[scores.score + random.normal(size=len(scores)) > 0.5][["user_id", "item_id"]]
    part = random.integers(4, size=len(liked))
    tables = {"history": liked[part < 2], "held_out": liked[part == 2]}

    rules = [{"field": "brand", "max": 0.1}, {"field": "brand", "coverage": 1}]
    blocks: list[dict[str, Any]] = [
        {"target": "equal", "rerank": sorted(rerankers.built_in), "rescore": ["none", "lift"]},
        {"target": "equal", "item_groups": {"field": "brand"}, "rerank": ["pct", "optimal"]},
        {"rules": rules, "optimal": {"max_c_kl": "least"}},
        {"rules": [*rules, "brand<=2 per list"]},
        {"rules": [*rules, "brand<=2 per list"], "item_groups": {"field": "brand"}},
    ]
    for fair in blocks:
        results = compare(scores, items, validation=liked[part == 3], fair=fair, **tables)
    audit(results.lists(results.rows[-1]), items, fair={"rules": [*rules, "brand<=2 per list"]}, **tables)
    audit(scores, items, fair={"rules": rules}, stream=True)
