"""The `fair` block."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from recbole_fair.core.group_definitions import ItemGrouping, Label, UserGrouping
from recbole_fair.errors import InputError, Mistakes, suggest
from recbole_fair.registry import Method, Options
from recbole_fair.reranking.problem import rerankers
from recbole_fair.rescoring.rescorer import rescorers
from recbole_fair.settings.recbole_block import Seed
from recbole_fair.settings.rules import RuleSpec, Shares, checked_shares, rule_from_text
from recbole_fair.settings.values import by_commas, is_number, listed

MAX_COMBINATIONS = 1000
BY_DATASET = ("item_groups", "minority", "target", "rules", "user_groups", "traffic")

Names = Annotated[list[Label], BeforeValidator(by_commas)]
Share = Annotated[float, Field(ge=0, le=1)]


class BackboneRule(Options):
    """RecBole settings for some of the trainings. An empty filter matches all."""

    model: Names = Field([], description="The models that this rule is for.")
    dataset: Names = Field([], description="The data sets that this rule is for.")
    train: Names = Field([], description="The training methods that this rule is for.")
    set: dict[str, Any] = Field({}, description="Settings to use.")
    tune: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(
        {}, description="Values to try for each setting; the best on the validation split is kept."
    )

    def matches(self, model: str, dataset: str, train: str | None = None) -> bool:
        """Whether the rule is for this model, data set and training method."""
        pairs = [(model, self.model), (dataset, self.dataset), (train, self.train)]
        return all(not names or name in names for name, names in pairs)


class FairBlock(Options):
    """The keys of `fair`, other than each method's options."""

    item_groups: dict[str, Any] | None = Field(
        None, description="The main grouping of items. By default `{tail: 0.8}`."
    )
    minority: Label | None = Field(
        None,
        description="The group of E_m and COV_m: by default `focus`, the one bounded, or the smallest.",
    )
    target: Annotated[list[Any], BeforeValidator(listed), Field(min_length=1)] | None = Field(
        None,
        description="`equal`, `avg_equal`, `demand`, or shares or bounds by group. A list gives rows for "
        "each. Without `rules`, a reranker that needs one gets `equal`.",
    )
    rules: Annotated[list[Any], BeforeValidator(listed)] = Field(
        [], description="Further floors, ceilings and coverage, on any groupings of items."
    )
    user_groups: Annotated[list[Any], BeforeValidator(listed), Field(min_length=1)] | None = Field(
        None, description="One grouping of users, or several. By default `{top: 0.05}`."
    )
    train: Names = Field([], description="Training methods. `base` is always run.")
    rescore: Names = Field([], description="Rescorers, applied before the rerankers. `none` is always run.")
    rerank: Names = Field([], description="Rerankers, applied to each trained model. `none` is always run.")
    combine: bool = Field(
        True, description="Rescore and rerank the model of every training method. If false, only `base`."
    )
    seeds: Annotated[list[Seed], BeforeValidator(by_commas)] = Field(
        [], description="One split and one set of trainings for each. By default, RecBole's `seed`."
    )
    reference: dict[str, Share] = Field(
        {}, description="What ξ-UOF measures against, as in `{ndcg@10: 0.07}`, in place of the `base` run's."
    )
    weighting: Any = Field(
        "log", description="Attention by rank: `log` for 1/log2(rank + 1), `uniform`, or one number per rank."
    )
    traffic: Label | None = Field(
        None, description="A numeric column of the users' table: how much a user's list counts in exposure."
    )
    user_weights: Label | None = Field(
        None, description="A numeric column of the users' table: PCT's solvers move heavier users less."
    )
    backbone: Annotated[list[Any], BeforeValidator(listed)] = Field(
        [], description="Rules that set or tune RecBole settings by model, data set or training method."
    )
    datasets: dict[Label, dict[str, Any]] = Field(
        {},
        description="By data set: `item_groups`, `minority`, `target`, `rules`, `user_groups`, `traffic` "
        "or a method's options, in place of the shared ones.",
    )
    sweep: Literal["select", "all"] = Field(
        "select", description="For options given as lists: report the best on validation data, or every one."
    )
    report_on: Literal["test", "valid"] = Field(
        "test",
        description="The split that the rows measure. `valid` keeps the test split unseen while you explore.",
    )
    hide_seen: bool = Field(
        False,
        description="Never show a user's earlier items, even for a sequential model, as in most papers. "
        "Training is unchanged.",
    )
    save_for_serving: bool = Field(
        False, description="Save each row's prices and its fitted `lift` in the run's folder `serving/`."
    )
    cost_curve: Annotated[list[Share], BeforeValidator(listed)] | None = Field(
        None,
        description="The minority's shares for the cost curve: by default up to nine. `[]` draws no curve.",
    )
    frontier: Label | list[Label] | None = Field(
        None,
        description="A fairness metric, such as `GroupGini`: sweep every method's knob against it. A pair, "
        "such as `[NDCG_worst, GroupGini]`, names the other axis too.",
    )
    names: dict[Label, Label] = Field(
        {}, description="What reports call each method, as in `{p_mmf: P-MMF, mine: Ours}`."
    )
    proposed: Names = Field([], description="Your own methods, to be tested against the best of the others.")
    items_are: str = Field("items", description="What the report calls the items, such as `films`.")
    table: Names = Field([], description="The metrics in `table.tex`. By default the headline ones.")

    @field_validator("weighting", mode="before")
    @classmethod
    def _weighting(cls, weighting: Any) -> Any:
        if weighting in ("log", "uniform"):
            return weighting
        if not (isinstance(weighting, list | tuple) and all(is_number(w) and w > 0 for w in weighting)):
            raise ValueError("write log, uniform, or a number above 0 for each rank, as in [1, 0.6, 0.5]")
        return list(map(float, weighting))

    @field_validator("target")
    @classmethod
    def _targets(cls, targets: list[Any] | None) -> list[Shares] | None:
        return targets and [checked_shares(target) for target in targets]


@dataclass(frozen=True)
class Variant:
    """A method with one value for each option.

    Attributes:
        method: The method's registered name.
        options: Its validated options.
        swept: The values that it has for the options that were given as lists.
    """

    method: str
    options: Options
    swept: dict[str, Any]

    def with_option(self, name: str, value: Any) -> "Variant":
        """The same method with the option `name` set to `value`, which then counts as swept."""
        options = self.options.parse(
            self.options.model_dump(exclude_unset=True) | {name: value}, f"fair.{self.method}"
        )
        return Variant(self.method, options, {**self.swept, name: value})


@dataclass(frozen=True)
class FairSettings:
    """The `fair` block, checked against the registered methods.

    Attributes:
        block: The keys as they were given, with their defaults.
        item_grouping: The main grouping of items. None leaves it to the data.
        rules: The rules other than the target.
        user_groupings: Sets of groupings of users. Each set gets rows of its own. If none is given, there
            is one empty set.
        backbone: The rules for RecBole's settings.
        trainings: Each training method's variants, with `base` first.
        rescorers: Each rescorer's variants, with `none` first.
        rerankers: Each reranker's variants, with `none` first.
    """

    block: FairBlock
    item_grouping: ItemGrouping | None
    rules: list[RuleSpec]
    user_groupings: list[list[UserGrouping]]
    backbone: list[BackboneRule]
    trainings: dict[str, list[Variant]]
    rescorers: dict[str, list[Variant]]
    rerankers: dict[str, list[Variant]]

    @property
    def targets(self) -> list[RuleSpec]:
        """Each target, as the rule that goes before `rules` in its rows. Empty if the run has no target."""
        if self.block.target:
            return [RuleSpec.parse({"shares": shares}, "fair.target") for shares in self.block.target]
        if not self.rules and any(rerankers[name].follows_target for name in self.rerankers):
            return [RuleSpec.parse({"shares": "equal"}, "fair.target")]
        return []

    @property
    def frontier(self) -> list[str]:
        """The one or two metrics of the frontier that was asked for; empty if none was."""
        return list(map(str, by_commas(self.block.frontier))) if self.block.frontier else []

    @property
    def segment_columns(self) -> list[str]:
        """The columns that the rules name as their `by`."""
        return list(dict.fromkeys(rule.by for rule in self.rules if rule.by is not None))

    @property
    def asks_about_items(self) -> bool:
        """Whether the settings say anything of what is fair to items."""
        block = self.block
        return bool(block.item_groups or block.target or block.rules or block.frontier)

    @property
    def rescores(self) -> bool:
        """Whether any rescorer is asked for."""
        return any(name != "none" for name in self.rescorers)

    @property
    def reads_validation(self) -> bool:
        """Whether rescoring or reranking is fitted on the validation split, or options are chosen there."""
        return (
            self.needs_validation
            or bool(self.block.frontier)
            or any(rule.users for rule in self.rules)
            or any(rerankers[name].validation != "unused" for name in self.rerankers)
        )

    @property
    def needs_validation(self) -> bool:
        """Whether the run cannot go without a validation split."""
        sweeps = any(len(variants) > 1 for variants in [*self.rescorers.values(), *self.rerankers.values()])
        return (
            (sweeps and self.block.sweep == "select")
            or any(rescorers[name].needs_validation for name in self.rescorers)
            or any(rerankers[name].validation == "required" for name in self.rerankers)
        )

    @property
    def reference(self) -> dict[str, float]:
        """`fair.reference`, by the metrics' keys."""
        return {key.lower(): value for key, value in self.block.reference.items()}

    def resolved(self) -> dict[str, Any]:
        """The block with every default filled in, as it could be written in a file."""
        methods = {
            name: variants[0].options.model_dump()
            | {key: list(dict.fromkeys(v.swept[key] for v in variants)) for key in variants[0].swept}
            for name, variants in (self.trainings | self.rescorers | self.rerankers).items()
        }
        block = self.block.model_dump() | {"target": [target.shares for target in self.targets] or None}
        return block | {name: options for name, options in methods.items() if options}


def parse_fair(given: Any, trainings: Mapping[str, Method]) -> FairSettings:
    """Check the `fair` block, and refuse its mistakes together.

    Args:
        given: The block as the user wrote it, or None.
        trainings: The training methods by name. They are passed in since they need RecBole.
    """
    given = {} if given is None else given
    if not isinstance(given, Mapping):
        raise InputError(f"fair must be a block of keys and values, not {given!r}.")
    stages: dict[str, Mapping[str, Method]] = {"train": trainings, "rescore": rescorers, "rerank": rerankers}
    methods = {**trainings, **rescorers, **rerankers}
    mistakes, variants = Mistakes(), {}
    for key in given:
        if key in methods:
            with mistakes.caught():
                variants[key] = _variants(key, methods[key].options, given[key])
        elif key not in FairBlock.model_fields:
            mistakes.add(f"Unknown key 'fair.{key}'. {suggest(key, [*FairBlock.model_fields, *methods])}")
    block = FairBlock.parse({}, "fair")  # stands in for the checks below if the real one is refused
    with mistakes.caught():
        block = FairBlock.parse({key: given[key] for key in given if key in FairBlock.model_fields}, "fair")

    item_grouping, rules, user_groupings, backbone = None, [], [], []
    if block.item_groups is not None:
        with mistakes.caught():
            item_grouping = ItemGrouping.parse(block.item_groups, "fair.item_groups")
    for rule in block.rules:
        with mistakes.caught():
            rules.append(_rule(rule))
    with mistakes.caught():
        user_groupings = _user_groupings(block.user_groups or [])
    for rule in block.backbone:
        with mistakes.caught():
            backbone.append(BackboneRule.parse(rule, "fair.backbone"))
    _check_names(block, backbone, stages, mistakes)
    mistakes.refuse()

    def chosen(*names: str, stage: str) -> dict[str, list[Variant]]:
        return {
            name: variants.get(name) or _variants(name, stages[stage][name].options, {}) for name in names
        }

    return FairSettings(
        block,
        item_grouping,
        rules,
        user_groupings,
        backbone,
        chosen("base", *block.train, stage="train"),
        chosen("none", *block.rescore, stage="rescore"),
        chosen("none", *block.rerank, stage="rerank"),
    )


def _rule(given: Any) -> RuleSpec:
    """One of `fair.rules`, from its keys or its short form."""
    keys = rule_from_text(given, "fair.rules") if isinstance(given, str) else given
    rule = RuleSpec.parse(keys, "fair.rules")
    if not rule.names_groups:
        raise InputError("fair.rules: give either `field` or `tail`. For the main groups, set fair.target.")
    return rule


def _check_names(
    block: FairBlock,
    backbone: list[BackboneRule],
    stages: Mapping[str, Mapping[str, Method]],
    mistakes: Mistakes,
) -> None:
    """Add a mistake for each method that does not exist, and each key that cannot differ by data set."""
    named = [(stage, stage, name) for stage in stages for name in getattr(block, stage)]
    named += [("backbone.train", "train", name) for rule in backbone for name in rule.train]
    for key, stage, name in named:
        if name not in stages[stage]:
            other = next((other for other in stages if name in stages[other]), None)
            hint = f"It belongs in fair.{other}." if other else suggest(name, stages[stage])
            mistakes.add(f"fair.{key}: there is no method '{name}'. {hint}")
    for name in block.proposed:
        if name not in [*block.train, *block.rescore, *block.rerank]:
            mistakes.add(
                f"fair.proposed: '{name}' is not in this run. Name it in train, rescore or rerank too."
            )
    methods = [name for registry in stages.values() for name in registry]
    for step in (step for name in block.names for step in name.split(" + ") if step not in methods):
        mistakes.add(f"fair.names: there is no method '{step}'. {suggest(step, methods)}")
    if len(set(block.names.values())) < len(block.names):
        mistakes.add("fair.names gives two methods the same name. Tell them apart.")
    if block.frontier and len(by_commas(block.frontier)) > 2:
        mistakes.add("fair.frontier: give one metric, or a pair such as [NDCG_worst, GroupGini].")
    for dataset, own in block.datasets.items():
        for key in own:
            if key not in BY_DATASET and key not in methods:
                mistakes.add(
                    f"fair.datasets.{dataset}: '{key}' cannot differ by data set. These can: "
                    f"{', '.join(BY_DATASET)}, and a method's options."
                )


def for_dataset(given: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """The block `given` as one data set sees it, where `own` is that data set's entry in `fair.datasets`.

    A method keeps the shared options that `own` does not name.
    """
    merged = {
        key: {**(given.get(key) or {}), **value}
        for key, value in own.items()
        if key not in BY_DATASET and isinstance(value, Mapping)
    }
    return {key: value for key, value in {**given, **own, **merged}.items() if key != "datasets"}


def combinations(values: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Every way of taking one value from each list in `values`."""
    choices = {key: value if isinstance(value, list) else [value] for key, value in values.items()}
    count = math.prod(map(len, choices.values()))
    if not 1 <= count <= MAX_COMBINATIONS:
        raise InputError(
            f"The lists for {', '.join(choices)} make {count:,} combinations. "
            f"Give from 1 to {MAX_COMBINATIONS:,}."
        )
    every = [dict(zip(choices, one, strict=True)) for one in itertools.product(*choices.values())]
    return [one for position, one in enumerate(every) if one not in every[:position]]


def _user_groupings(given: list[Any]) -> list[list[UserGrouping]]:
    """A list of values within a grouping, as in `{top: [0.05, 0.1]}`, gives rows for each."""
    choices = []
    for grouping in given:
        each = [grouping]
        if isinstance(grouping, Mapping):
            fixed = {key: grouping[key] for key in ("bins", "cross") if key in grouping}  # each is one list
            varied = {key: value for key, value in grouping.items() if key not in fixed}
            each = [one | fixed for one in combinations(varied)]
        choices.append([UserGrouping.parse(one, "fair.user_groups") for one in each])
    labels = [groupings[0].label for groupings in choices]
    if len(set(labels)) < len(labels):
        raise InputError(f"fair.user_groups names '{max(labels, key=labels.count)}' twice. Keep one.")
    return [list(groupings) for groupings in itertools.product(*choices)]


def _variants(name: str, options: type[Options], given: Any) -> list[Variant]:
    """One variant of the method `name` for each combination of the values in its block."""
    given = {} if given is None else given
    if not isinstance(given, Mapping):
        raise InputError(f"fair.{name} must be a block of that method's options, not {given!r}.")
    swept = [key for key, value in given.items() if isinstance(value, list) and len(value) > 1]
    return [
        Variant(name, options.parse(one, f"fair.{name}"), {key: one[key] for key in swept})
        for one in combinations(given)
    ]
