"""Writes results such as a run would store, with effects that the tests choose."""

from dataclasses import dataclass, field

import numpy as np

from recbole_fair.files.writing.tables import write_table
from recbole_fair.measures.metric import columns_for, metrics
from recbole_fair.results import (
    GroupExposure,
    GroupSize,
    MetricInfo,
    Results,
    Row,
    RuleResult,
    SweepPoint,
    Trial,
    UserGroupMeans,
)

HOSTILE = [
    "</script><img src=http://127.0.0.1:1/x onerror=window.hacked=1>",
    '<a href="http://127.0.0.1:1/">link</a> %{x} $x^2$',
    "=1+1;@SUM(A1)",
    "[/red] a|b *c* _d_ \\input{x} 5% & #1 ~\n\x1b[31m",
]
RULE = "each brand ≤ 1.5%"
BRANDS = [f"brand {number}" for number in range(2000)]
SKEWED = 1 / np.arange(1, 2001) / (1 / np.arange(1, 2001)).sum()


@dataclass
class Method:
    train: str = "base"
    rerank: str = "none"
    gain: float = 0  # added to every user's NDCG, with noise unless it is 0
    gain_dis: float = 0  # added for the disadvantaged alone
    gain_adv: float = 0
    kl: float = 0.5
    met: bool | None = None
    fields: dict = field(default_factory=dict)


METHODS = [
    Method(),
    Method(rerank="pct", gain=-0.03, kl=0.1, met=True),
    Method(rerank="tfrom", gain=-0.06, kl=0.9, met=True),
    Method(rerank="boosting", gain=-0.01, kl=0.7, met=False),
    Method(rerank="ufr_oracle", gain=0.3, fields={"reads_test_labels": True}),
    Method(rerank="ufr", gain=0.001, fields={"details": {"feasible": False}}),
    Method("s_dro", gain=0.02),
    Method("ii_goot", gain_dis=0.06, fields={"curves": {"inter_loss": [0.5, 0.3, None, 0.2]}}),
    Method("ii_goot", "pct", gain=0.01, kl=0.1, met=True),
]


def make_row(folder, method, seed, n_users=200, groups=("focus", "other"), regions=(), **names):
    """`regions` names the groups of a second user grouping."""
    shared, own = np.random.default_rng(seed), np.random.default_rng([seed, *repr(method).encode()])
    lengths = 3 + (300 / np.arange(1, n_users + 1) ** 0.6).astype(int)
    advantaged = np.arange(n_users) < max(n_users // 10, 1)
    plain = shared.uniform(0.1, 0.4, n_users) + 0.2 * advantaged
    ndcg = plain + method.gain
    ndcg += own.normal(0, 0.02, n_users) * (method.gain != 0)
    ndcg += own.normal(method.gain_dis, 0.02, n_users) * ~advantaged * (method.gain_dis != 0)
    ndcg += own.normal(method.gain_adv, 0.02, n_users) * advantaged * (method.gain_adv != 0)
    kl = shared.exponential(method.kl, n_users)
    kl[-1] = np.nan
    even = np.full(len(groups), 1 / len(groups))
    exposure = even if method.met else np.arange(1, len(groups) + 1) / sum(range(len(groups) + 1))
    path = f"users/{own.integers(1 << 40)}-{len(list(folder.glob('users/*')))}.csv"
    (folder / "users").mkdir(exist_ok=True, parents=True)
    sides = np.where(advantaged, "advantaged", "disadvantaged")
    groupings = {names.get("user_groups", "top 10%"): sides}
    groupings |= {"region": np.resize(np.array(regions, dtype=object), n_users)} if regions else {}
    write_table(
        folder / path,
        {
            "user_id": ["007", "7", "NA", *(f"u{user}" for user in range(3, n_users))][:n_users],
            "user_group": sides,
            "history_length": lengths,
            **{f"group: {label}": labels for label, labels in groupings.items()},
            "ndcg@10": ndcg,
            "c_kl@10": kl,
            "e_m@10": np.full(n_users, exposure[0]),
        },
    )
    high, low = ndcg[advantaged].mean(), ndcg[~advantaged].mean()
    reference = plain[advantaged].mean()
    shortfall = np.maximum(reference - np.where(advantaged, high, low), 0).mean()
    metrics = {"ndcg@10": ndcg.mean(), "c_kl@10": np.nanmean(kl), "e_m@10": exposure[0]}
    metrics |= {"cov_m@10": own.uniform(), "ndcg_adv@10": high, "ndcg_dis@10": low}
    metrics |= {"uof_ndcg@10": abs(high - low), "xi_uof_ndcg@10": shortfall}
    stored = {
        "model": "BPR",
        "dataset": "toy",
        "seed": seed,
        "train": method.train,
        "rerank": method.rerank,
        "target": "equal",
        "user_groups": "top 10%",
        "protocol": "all items ranked, random 80/10/10 split",
        "metrics": metrics,
        "exposure": [
            GroupExposure(
                group=group,
                exposure=share,
                low=even[0],
                high=even[0],
                met=bool(abs(share - even[0]) <= min(0.01, even[0] / 10)),
            )
            for group, share in zip(groups, exposure, strict=True)
        ],
        "minority": groups[0],
        "target_met": method.met,
        "target_rule": RuleResult(
            rule="equal",
            value=exposure[0],
            met=bool(method.met),
            group=groups[0],
            low=even[0],
            high=even[0],
            groups=len(groups),
            groups_missed=0 if method.met else len(groups),
        ),
        "user_means": [
            UserGroupMeans(
                grouping=label,
                group=name,
                advantaged=name == "advantaged",
                lists=np.sum(labels == name),
                metrics={},
            )
            for label, labels in groupings.items()
            for name in dict.fromkeys(labels.tolist())
        ],
        "recommendations": "lists.csv",
        "per_user": path,
        "checkpoint": f"{method.train}-{seed}.pth",
    }
    if names.get("target") == "":
        del stored["target_rule"]
    return Row(**stored | names | method.fields)


def described(*names, shown=True):
    return {f"{column.key}@10": MetricInfo.of(column, 10, shown) for column in columns_for(names, metrics)}


def add_rule(folder, row, label, values, high):
    """A ceiling on each group of `values`, as a row stores it."""
    worst, missed = max(values, key=values.get), sum(value > high for value in values.values())
    counts = {"groups": len(values), "groups_missed": missed}
    row.rules = [
        RuleResult(rule=label, value=values[worst], met=not missed, group=worst, low=0, high=high, **counts)
    ]
    row.rule_values = row.per_user.replace("users/", "rules/")
    constant = {
        name: [value] * len(values) for name, value in {"rule": label, "low": 0, "high": high}.items()
    }
    shares = np.array(list(values.values()))
    write_table(
        folder / row.rule_values, {"group": list(values), "value": shares, **constant, "met": shares <= high}
    )
    return row


def save(folder, rows, **fields):
    defaults = {
        "k": 10,
        "settings": {"toy/BPR": {"epochs": 3, "fair": {"target": "equal"}}},
        "versions": {"recbole": "1.2.1"},
        "metrics": described("NDCG", "C_KL", "E_m", "COV_m", "UOF", "XiUOF"),
        "tiers": {"pct": 1, "ii_goot": 1, "optimal": 2, "soft_sharing": 2, "lift": 2},
    }
    Results(rows=rows, **defaults | fields).save(folder / "results.json")
    return folder / "results.json"


def store(folder, methods=METHODS, seeds=(1,), **row_options):
    return save(folder, [make_row(folder, m, seed, **row_options) for seed in seeds for m in methods])


def judged(folder, method, shares):
    """A row without a target, under a ceiling on every brand."""
    row = make_row(folder, method, 1, n_users=40, target="")
    row.exposure = [
        GroupExposure(group=g, exposure=s, low=0, high=1) for g, s in zip(BRANDS, shares, strict=True)
    ]
    return add_rule(folder, row, RULE, dict(zip(BRANDS, shares, strict=True)), 0.015)


def store_audit(folder):
    """2,000 brands, of which 8 are over their cap."""
    metrics = described("NDCG", "UOF", "XiUOF") | described("C_KL", "E_m", "COV_m", shown=False)
    rows = [judged(folder, Method(), SKEWED)]
    return save(folder, rows, kind="audit", metrics=metrics, item_groups="brand", settings={})


def store_hostile(folder):
    """Results with every section filled, and a hostile text in every place that takes one."""
    rows, extras = [], {"groups": [], "trials": [], "cost_curve": [], "frontier": [], "rule_costs": []}
    for label in HOSTILE:
        names = {"model": label, "dataset": label, "seed": 1}
        curves = {"curves": {"inter_loss": [0.3, 0.2]}}
        for method in Method(), Method(label, fields=curves), Method(rerank=label, gain=-0.1, met=True):
            texts = dict.fromkeys(["target", "user_groups", "protocol", "variant"], label)
            row = make_row(folder, method, n_users=30, groups=HOSTILE, regions=HOSTILE, **names, **texts)
            add_rule(folder, row, label, dict.fromkeys(HOSTILE, 0.25), 0.2)
            row.metrics[label] = -0.25
            row.details = {label: label, "conflicts": [{"rule": label, "reached": 0.25, "alone": 0.2}]}
            rows.append(row)
        extras["groups"].append(
            GroupSize(dataset=label, seed=1, side=label, group=label, size=3, history_share=1)
        )
        extras["trials"].append(
            Trial(
                **names, train=label, rerank=label, options={label: label}, metric=label, value=1, chosen=True
            )
        )
        extras["cost_curve"] += [
            SweepPoint(**names, rerank=label, share=share, target_met=share < 0.5, metrics=row.metrics)
            for share in (0.3, 0.6)
        ]
        extras["frontier"] += [
            SweepPoint(**names, rerank=label, knob=label, value=value, metrics=row.metrics)
            for value in (0, 1)
        ]
        extras["rule_costs"].append(SweepPoint(**names, rerank=label, without=label, metrics=row.metrics))
    extras |= {"frontier_metric": "c_kl@10", "item_groups": HOSTILE[0], "focus": HOSTILE[0]}
    texts = {label: label for label in HOSTILE}
    return save(folder, rows, notes=HOSTILE, versions=texts, settings={HOSTILE[0]: texts}, **extras)
