"""Rules as the settings state them, in full or in a short form such as `brand<=2%`. A target is a rule."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from recbole_fair.core.group_definitions import (
    DEFAULT_ITEM_GROUPS,
    ItemGrouping,
    ItemGroupKeys,
    Label,
    UserGrouping,
    as_label,
)
from recbole_fair.core.per_list import PerList
from recbole_fair.errors import InputError
from recbole_fair.settings.values import is_number, parse_value

NAMED_SHARES = ("equal", "avg_equal", "demand")

Shares = str | Mapping[str, float | Mapping[str, float]]  # one of NAMED_SHARES, or shares or bounds by group


def checked_shares(shares: Any) -> Shares:
    """`shares` with its groups' names as text. Raises a ValueError if it is not the form of a target."""
    if isinstance(shares, str) and shares in NAMED_SHARES:
        return shares
    if isinstance(shares, Mapping) and all(map(_is_share_or_bounds, shares.values())):
        return {as_label(name): wanted for name, wanted in shares.items()}
    raise ValueError("write equal, avg_equal, demand, {group: share, ...} or {group: {min: 0.3, max: 0.5}}")


def _is_share_or_bounds(wanted: Any) -> bool:
    if isinstance(wanted, Mapping):
        return bool(wanted) and wanted.keys() <= {"min", "max"} and all(map(is_number, wanted.values()))
    return is_number(wanted)


def _as_user_groups(given: Any) -> Any:
    """`users` may be written as in the short form: `country` stands for `{field: country}`."""
    return _named_users(given) if isinstance(given, str) else given


def _as_per_list(given: Any) -> PerList:
    """Check `per_list` as a block of its own, so that a message names the key that is wrong."""
    if isinstance(given, PerList):
        return given
    if not isinstance(given, Mapping):
        raise ValueError("write it like {max: 2} or {min: 1, within: 3}")
    try:
        return PerList.parse(given, "")
    except InputError as error:
        raise ValueError(str(error).strip(": .")) from None


class RuleSpec(ItemGroupKeys):
    """One of `fair.rules`, or the target. It says which groups it is about, and what it asks of them.

    A rule is about the items in `focus`, or else about every value of its `field`. The target is the rule
    that names no groups of its own: it gives `shares` to the main groups. A rule with `users` is about
    groups of users instead.
    """

    min: float | None = Field(None, ge=0, description="The least share of exposure.")
    max: float | None = Field(None, ge=0, description="The greatest share of exposure.")
    relative_to: Label | None = Field(
        None,
        description="Makes `min` and `max` multiples of each group's share of the `catalogue`, of `demand` "
        "or of a numeric column of the items' table.",
    )
    coverage: float | None = Field(
        None, gt=0, le=1, description="This share of the items is shown at least once."
    )
    per_list: Annotated[PerList, BeforeValidator(_as_per_list)] | None = Field(
        None,
        description="`min` and `max` as numbers of items, which every single list keeps. With `within`, "
        "only so many first ranks count.",
    )
    by: Label | None = Field(
        None,
        description="A column of the users or of the requests: the shares hold within each of its values.",
    )
    shares: Annotated[Any, AfterValidator(checked_shares)] | None = Field(
        None, description="In place of the others: anything that `fair.target` takes, for these groups."
    )
    users: Annotated[UserGrouping, BeforeValidator(_as_user_groups)] | None = Field(
        None, description="In place of groups of items: groups of users, written as in `fair.user_groups`."
    )
    max_loss: float | None = Field(
        None, ge=0, lt=1, description="With `users`: no group loses more than this share of its accuracy."
    )

    @model_validator(mode="after")
    def _asks_something_possible(self) -> Self:
        if self.users is not None or self.max_loss is not None:
            if self.model_dump(exclude_none=True).keys() != {"users", "max_loss"}:
                raise ValueError("a rule on users has `users` and `max_loss`, and no other key")
            return self
        bounds = [bound for bound in (self.min, self.max) if bound is not None]
        if self.shares is None or self.names_groups:
            self.check_one_grouping()
        if self.shares is None and not bounds and self.coverage is None and self.per_list is None:
            raise ValueError("give `min`, `max`, `coverage` or `per_list`")
        if self.by is not None and self.coverage is not None:
            raise ValueError("`coverage` is about all lists together, so give it a rule without `by`")
        if self.by is not None or self.per_list is not None:
            self.check_one_grouping()
        if self.shares is not None and (bounds or self.coverage is not None):
            raise ValueError("`shares` says what every group gets, so leave out `min`, `max` and `coverage`")
        if self.relative_to is not None and not bounds:
            raise ValueError("`relative_to` needs `min` or `max`")
        if self.relative_to is None and any(bound > 1 for bound in bounds):
            raise ValueError(
                "`min` and `max` are shares from 0 to 1, as in 0.15 or 15%. For a number of items in "
                "each list, write `per_list: {max: 2}`, or in short 'brand<=2 per list'"
            )
        if bounds != sorted(bounds):
            raise ValueError("`min` is above `max`")
        return self

    @property
    def names_groups(self) -> bool:
        """False for the target, which is about the main groups."""
        return any(getattr(self, key) is not None for key in (*ItemGroupKeys.model_fields, "users"))

    @property
    def only_restricts(self) -> bool:
        """Whether it sets nothing but ceilings and caps, which a group without items meets."""
        has_floor = self.min or self.coverage or (self.per_list and self.per_list.min)
        return self.shares is None and not has_floor

    @property
    def grouping(self) -> ItemGrouping:
        """The groups of items that the rule names."""
        return ItemGrouping(**self.model_dump(include=set(ItemGroupKeys.model_fields)))

    @property
    def merit_column(self) -> str | None:
        """The column of the items' table that `relative_to` names, if it names one."""
        return None if self.relative_to in ("catalogue", "demand") else self.relative_to


_NUMBER = r"(?P<number>\d*\.?\d+)\s*(?P<percent>%?)"
_RULE = re.compile(rf"(?P<subject>.+?)\s*(?P<sign>>=|<=|≥|≤)\s*{_NUMBER}(?:\s*(?:[*×]|x\s)\s*(?P<of>\S.*))?")
_PER_LIST = re.compile(
    r"(?P<subject>.+?)\s*(?P<sign>>=|<=|≥|≤)\s*(?P<count>\S+?)\s*"
    r"(?:(?:/|per[\s_])\s*list|(?:in\s+(?:the\s+)?(?:first|top)|within)\s*(?P<within>\d+))"
)
_BY = re.compile(r"(?P<rule>.+(?:>=|<=|≥|≤).+?)\s+by\s+(?P<column>\S.*)")
_TAIL = re.compile(rf"tail(?:\s*[=:]\s*{_NUMBER})?")
_GROUP_SHARE = re.compile(rf"\s*(?P<group>.+?)\s*(?P<sign>>=|<=|≥|≤|=|:)\s*{_NUMBER}\s*(?:[,;]|$)")
_SIDES = {">=": "min", "≥": "min", "<=": "max", "≤": "max"}


def rule_from_text(text: str, where: str) -> dict[str, Any]:
    """The keys of the rule that a short form stands for.

    Args:
        text: Such as `brand<=1.5%`, `genre=Jazz>=0.1`, `tail=80%>=30%`, `coverage(brand)>=50%`,
            `brand<=2*demand`, `loss(country)<=2%`, `brand<=2 per list`, `maker=indie>=1 in first 3`,
            `maker=indie>=20% by country`, or a whole rule in YAML.
        where: The flag or key under which the user wrote it.
    """
    text = text.strip()
    rule = parse_value(where, text) if text.startswith("{") else _short_rule(text, where)
    RuleSpec.parse(rule, f"{where} '{text}'")
    return rule


def _short_rule(text: str, where: str) -> dict[str, Any]:
    """The keys of the rule that `text` states in a short form. A refusal names the setting `where`."""
    if by := _BY.fullmatch(text):
        return _short_rule(by["rule"], where) | {"by": by["column"]}
    has_one_sign = len(re.findall("[<>]=|[≥≤]", text)) == 1
    if has_one_sign and (counted := _PER_LIST.fullmatch(text)):
        if not counted["count"].isdecimal():
            raise InputError(f"{where} '{text}': a list holds whole items, as in 'brand<=2 per list'.")
        window = {"within": int(counted["within"])} if counted["within"] else {}
        per_list = {_SIDES[counted["sign"]]: int(counted["count"])} | window
        return _named_groups(counted["subject"]) | {"per_list": per_list}
    parts = _RULE.fullmatch(text)
    if not parts or not has_one_sign:
        raise InputError(
            f"{where}: '{text}' is not a rule. Write one like 'brand<=1.5%', 'genre=Jazz>=10%', 'tail>=30%', "
            "'brand<=2 per list', 'genre=Jazz>=1 in first 3', 'genre=Jazz>=10% by country', "
            "'brand<=2*demand', 'coverage(brand)>=50%' or 'loss(country)<=2%' (in quotes, or the shell takes "
            "the < or >)."
        )
    subject, key = parts["subject"], _SIDES[parts["sign"]]
    if users := re.fullmatch(r"loss\((.+)\)", subject):
        if key == "min" or parts["of"]:
            raise InputError(f"{where} '{text}': a loss takes a plain ceiling, as in 'loss(country)<=2%'.")
        return {"users": _named_users(users[1].strip()), "max_loss": _number(parts)}
    if covered := re.fullmatch(r"coverage\((.+)\)", subject):
        if key == "max":
            raise InputError(f"{where} '{text}': coverage takes a floor. Write >=.")
        subject, key = covered[1].strip(), "coverage"
    rule = _named_groups(subject) | {key: _number(parts)}
    if parts["of"]:
        rule["relative_to"] = parts["of"]
    return rule


def _named_groups(subject: str) -> dict[str, Any]:
    """The keys of the grouping that `brand`, `genre=Jazz`, `tail` or `tail=90%` stands for."""
    if tail := _TAIL.fullmatch(subject):
        return {"tail": _number(tail) if tail["number"] else DEFAULT_ITEM_GROUPS.tail}
    field, equals, value = map(str.strip, subject.partition("="))
    return {"field": field, "contains": value} if equals else {"field": field}


def _named_users(subject: str) -> dict[str, Any]:
    """The keys that `country`, `country=DE`, `sex,age`, `activity`, `activity=10` or `top=5%` stands for."""
    if "," in subject:
        return {"cross": [_named_users(part.strip()) for part in subject.split(",")]}
    if activity := re.fullmatch(r"activity(?:\s*[=:]\s*(\d+))?", subject):
        return {"activity": int(activity[1] or 4)}
    if top := re.fullmatch(rf"top\s*[=:]\s*{_NUMBER}", subject):
        return {"top": _number(top)}
    field, equals, value = map(str.strip, subject.partition("="))
    return {"field": field, "advantaged": value} if equals else {"field": field}


def target_from_texts(texts: Sequence[str], where: str) -> Shares:
    """The one target that some short forms make together.

    Args:
        texts: Each is like `equal`, `high=0.3,low=0.7`, `high>=30%` or `{high: {min: 0.3}}`.
        where: The flag or key under which the user wrote them.
    """
    texts = list(dict.fromkeys(text.strip() for text in texts))
    for text in texts:
        if text.lower() in NAMED_SHARES:
            if len(texts) > 1:
                raise InputError(f"{where} {text} gives every group its share, so no other fits. Keep one.")
            return text.lower()
    parts = [part for text in texts for part in _shares_by_group(text, where)]
    bounds: dict[str, dict[str, float]] = {}
    for group, wanted in parts:
        for side, share in as_bounds(wanted).items():
            if bounds.setdefault(group, {}).setdefault(side, share) != share:
                raise InputError(f"{where} gives '{group}' twice. Keep one.")
    all_exact = not any(isinstance(wanted, Mapping) for _, wanted in parts)
    return dict(parts) if all_exact else bounds


def as_bounds(wanted: float | Mapping[str, float]) -> Mapping[str, float]:
    """What a target asks of one group, as `min` and `max`. An exact share is both."""
    return wanted if isinstance(wanted, Mapping) else {"min": wanted, "max": wanted}


def _shares_by_group(text: str, where: str) -> list[tuple[str, Any]]:
    """Each group that `text` names, with its exact share or its bounds."""
    if text.startswith("{") and isinstance(written := parse_value(where, text), dict):
        if all(map(_is_share_or_bounds, written.values())):
            return list(written.items())
    elif (matches := list(_GROUP_SHARE.finditer(text))) and matches[-1].end() == len(text):
        return [
            (
                part["group"],
                {_SIDES[part["sign"]]: _number(part)} if part["sign"] in _SIDES else _number(part),
            )
            for part in matches
        ]
    raise InputError(
        f"{where}: '{text}' is not a target. Write equal, avg_equal, demand, shares like high=0.3,low=0.7, "
        "or bounds like 'high>=0.3' (in quotes, or the shell takes the >)."
    )


def _number(match: re.Match[str]) -> float:
    # Decimal makes 1.1% exactly the float 0.011, which dividing floats would not.
    return float(Decimal(match["number"]) / (100 if match["percent"] else 1))
