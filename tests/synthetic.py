"""Small data sets as atomic files, with enough structure for a model to learn."""

from pathlib import Path

import numpy as np

KINDS = ["news", "sport", "arts"]


def interactions(n_users=60, n_items=50, seed=0):
    """(user, item, time) rows, with no pair twice. Users like one of three kinds, and differ in activity."""
    rng = np.random.default_rng(seed)
    rows = []
    for user in range(n_users):
        liking = np.where(np.arange(n_items) % 3 == user % 3, 6.0, 1.0) / np.sqrt(np.arange(n_items) + 1)
        length = min(5 + rng.geometric(0.2), n_items // 2)
        items = rng.choice(n_items, length, replace=False, p=liking / liking.sum())
        rows += [(f"u{user}", f"i{item}", time) for time, item in enumerate(items)]
    return rows


def write_table(path, header, rows):
    Path(path).write_text(
        "".join("\t".join(map(str, row)) + "\n" for row in [header, *rows]), encoding="utf-8"
    )


def write_dataset(data_path, name="tiny", n_users=60, n_items=50, seed=0, rows=None):
    """Write `name`.inter, .item (kind, tags, quality), .user (gender), .kg and .link. Returns `data_path`."""
    folder = Path(data_path) / name
    folder.mkdir(parents=True, exist_ok=True)
    rows = interactions(n_users, n_items, seed) if rows is None else rows
    write_table(folder / f"{name}.inter", ["user_id:token", "item_id:token", "timestamp:float"], rows)
    items = range(n_items)
    write_table(
        folder / f"{name}.item",
        ["item_id:token", "kind:token", "tags:token_seq", "quality:float"],
        [(f"i{i}", KINDS[i % 3], " ".join(sorted({KINDS[i % 3], KINDS[i % 2]})), i % 10) for i in items],
    )
    write_table(
        folder / f"{name}.user",
        ["user_id:token", "gender:token"],
        [(f"u{user}", "F" if user % 4 == 0 else "M") for user in range(n_users)],
    )
    write_table(
        folder / f"{name}.link", ["item_id:token", "entity_id:token"], [(f"i{i}", f"e{i}") for i in items]
    )
    write_table(
        folder / f"{name}.kg",
        ["head_id:token", "relation_id:token", "tail_id:token"],
        [
            (f"e{i}", relation, f"{relation}{i % n}")
            for i in items
            for relation, n in [("kind", 3), ("era", 5)]
        ],
    )
    return str(data_path)
