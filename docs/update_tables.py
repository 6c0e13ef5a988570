"""Rewrites the generated tables in the docs.

python docs/update_tables.py        the options, from the settings models
python docs/update_tables.py out    also the results, from the runs in out/<name>/
"""

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import yaml

from recbole_fair.core.group_definitions import ItemGrouping, UserGrouping
from recbole_fair.plugin.training import training_methods
from recbole_fair.registry import Options
from recbole_fair.reranking.problem import rerankers
from recbole_fair.rescoring.rescorer import rescorers
from recbole_fair.settings.fair import BackboneRule, FairBlock
from recbole_fair.settings.rules import RuleSpec

DOCS = Path(__file__).parent


BLOCKS = {
    "fair": FairBlock,
    "item_groups": ItemGrouping,
    "rules": RuleSpec,
    "user_groups": UserGrouping,
    "backbone": BackboneRule,
}
STAGES = {"train": training_methods, "rescore": rescorers, "rerank": rerankers}


def option_cells(options: type[Options]) -> Iterator[str]:
    inherited = ItemGrouping.model_fields if options is RuleSpec else {}
    for name, field in options.model_fields.items():
        if name in inherited:
            continue
        default = yaml.safe_dump([field.default], default_flow_style=True).strip()[1:-1]
        yield f"| `{name}` | {'' if field.default is None else f'`{default}`'} | {field.description} |"


def options_of(block: str) -> str:
    """A block's keys, or the methods' options, each once with the methods that take it."""
    if block in BLOCKS:
        return "\n".join(["| key | default | meaning |", "|---|---|---|", *option_cells(BLOCKS[block])])
    takers = defaultdict(list)
    for name, method in sorted(STAGES[block].items()):
        for cells in option_cells(method.options):
            takers[cells].append(f"`{name}`")
    lines = [f"| {', '.join(names)} {cells}" for cells, names in takers.items()]
    return "\n".join(["| under `fair` | key | default | meaning |", "|---|---|---|---|", *lines])


def filled(page: str, kind: str, table: Callable[..., str]) -> str:
    """`page` with a fresh table between each `<!-- kind: arguments -->` and `<!-- end -->`."""
    region = re.compile(rf"(<!-- {kind}: (.*?) -->\n).*?(<!-- end -->)", re.DOTALL)
    return region.sub(lambda found: f"{found[1]}{table(*found[2].split()).strip()}\n{found[3]}", page)


def main() -> None:
    from result_tables import pivot

    for path in DOCS.glob("*.md"):
        page = filled(path.read_text(encoding="utf-8"), "options", options_of)
        if sys.argv[1:]:
            page = filled(page, "results", partial(pivot, Path(sys.argv[1])))
        path.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
