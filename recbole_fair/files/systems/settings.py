"""The settings of a run on tables. They come as in a RecBole run, so one config file serves both."""

from dataclasses import dataclass
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from recbole_fair.errors import InputError, option
from recbole_fair.files.reading.columns import ITEM
from recbole_fair.files.reading.header import shorten
from recbole_fair.files.systems.inputs import Inputs
from recbole_fair.registry import Method, Options
from recbole_fair.reranking.problem import MAX_K
from recbole_fair.settings.fair import FairBlock, FairSettings, Names, parse_fair
from recbole_fair.settings.recbole_block import Seed
from recbole_fair.settings.values import by_commas

DEFAULT_K = 10
GROUP_COLUMN = "group"


class RunKeys(Options):
    """The keys beside `fair` that mean something without a model.

    Attributes:
        topk: The lengths at which lists are measured. Empty for the default.
        metrics: The metrics' names. Empty for those that fit the tables.
        seed: The random seed.
        output: The folder for the results, if any.
    """

    topk: Annotated[list[Annotated[int, Field(ge=1, le=MAX_K)]], BeforeValidator(by_commas)] = []
    metrics: Names = []
    seed: Seed = 0
    output: str | None = None


@dataclass(frozen=True)
class TableSettings:
    """The settings of a run on tables.

    Attributes:
        fair: The `fair` block.
        keys: The keys beside it.
        notes: What the run should announce about them.
    """

    fair: FairSettings
    keys: RunKeys
    notes: list[str]

    @property
    def topk(self) -> list[int]:
        """The lengths to measure: as given, or else as many ranks as `weighting` lists. Otherwise empty."""
        weighting = self.fair.block.weighting
        return sorted(set(self.keys.topk)) or ([] if isinstance(weighting, str) else [len(weighting)])


def fair_block(gathered: dict[str, Any]) -> dict[str, Any]:
    """The `fair` block of the `gathered` settings, which gain an empty one if they lack it."""
    block = gathered["fair"] = gathered.get("fair") or {}
    if not isinstance(block, dict):
        raise InputError(f"fair must be a block of keys and values, not {block!r}.")
    return block


def table_settings(gathered: dict[str, Any], inputs: Inputs, *, reranks: bool) -> TableSettings:
    """Check the settings, and fill in the defaults of a run on tables.

    Args:
        gathered: The settings, from `gather_settings`. A config file's keys for RecBole are noted as unread.
        inputs: The tables. The columns of the items decide the default groups.
        reranks: False for an audit, which reads no settings for reranking.
    """
    block = dict(fair_block(gathered))
    unread = [key for key in gathered if key not in ("fair", *RunKeys.model_fields)]
    for key in unread:
        if key in FairBlock.model_fields:
            raise InputError(f"'{key}' belongs in the fair block. Indent it under `fair:`.")
        if near := get_close_matches(str(key).lower(), ["fair", *RunKeys.model_fields], n=1, cutoff=0.75):
            raise InputError(f"Unknown key '{key}'. Did you mean '{near[0]}'?")
    not_for_here = ["train", "backbone", "seeds", "datasets"]
    if not reranks:
        not_for_here += ["rerank", "rescore", "proposed", "frontier"]
    for key in not_for_here:
        if block.pop(key, None):
            unread.append(f"fair.{key}")
    if reranks and (block.get("target") or block.get("rules")):
        block.setdefault("rerank", ["optimal"])
    notes = [f"These settings do not apply here, and are not read: {', '.join(unread)}."] if unread else []
    groups = block.get("item_groups")
    if groups is None:
        block["item_groups"] = _default_groups(inputs, bool(block.get("rules")), notes)
    elif isinstance(groups, dict) and "tail" not in groups:
        block["item_groups"] = {"field": GROUP_COLUMN, **groups}
    keys = RunKeys.parse({key: gathered[key] for key in RunKeys.model_fields if key in gathered}, "")
    return TableSettings(parse_fair(block, {"base": Method()}), keys, notes)


def _default_groups(inputs: Inputs, has_rules: bool, notes: list[str]) -> dict[str, str] | None:
    """The main grouping if the settings name none.

    None leaves it to the pipeline, which takes the tail of the history or else the first rule's groups.
    """
    header = inputs.items.header_with([ITEM, GROUP_COLUMN])
    if header.find([GROUP_COLUMN]) is not None:
        return {"field": GROUP_COLUMN}
    key = inputs.items.position(header, ITEM)
    columns = [header.title(at) for at, name in enumerate(header.names) if at != key and name]
    there = shorten(", ".join(columns), 200) or "none"
    remedy = f"To group the items by a column, give {option('group_column', 'NAME')}. There are: {there}."
    if inputs.history is None and not has_rules:
        raise InputError(f"{header.place}: there is no column '{GROUP_COLUMN}'. {remedy}")
    if not has_rules:
        notes.append(f"The groups are the least popular 80% of the items, and the rest. {remedy}")
    return None
