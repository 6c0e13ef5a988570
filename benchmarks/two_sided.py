"""At equal Gini among the item groups, does a baseline serve the worst group of users better than `optimal`?

    python benchmarks/two_sided.py --data-path dataset --output out/two_sided

It runs the shipped config `two_sided`, and prints each data set's tables at equal fairness. It ends with
status 1 if a baseline is significantly better anywhere, and names those cells. With --models FOLDER it trains
nothing, and reranks the checkpoints BPR-DATASET-SEED-base-*.pth in that folder.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import recbole_fair as rf
from recbole_fair.report import write_report
from recbole_fair.report.analysis import analyse
from recbole_fair.report.equal_fairness import EqualFairness
from recbole_fair.report.formats.markdown import as_markdown
from recbole_fair.report.sections.trade_off import equal_fairness_table
from recbole_fair.settings.sources import gather_settings

BY_SEED = ("rows", "groups", "trials", "frontier")
# Both are judged, since plain NDCG rises with the number of held-out items and so finds another worst group.
WORST = ("ndcg_worst@10", "ndcg_each_worst@10")


def from_checkpoints(settings: dict[str, Any], models: Path, output: Path) -> rf.Results:
    """Evaluate each seed's checkpoint in a folder of its own, and store their results as one run."""
    fair = {key: value for key, value in settings["fair"].items() if key not in ("seeds", "backbone")}
    own = {"fair": fair, "metrics": settings["metrics"], "data_path": settings["data_path"]}
    runs = []
    for seed in settings["fair"]["seeds"]:
        checkpoint = next(models.glob(f"BPR-{settings['dataset']}-{seed}-base-*.pth"))
        run = rf.run(config_dict=own, checkpoint=checkpoint, output=output / str(seed), quiet=True)
        runs.append(run.with_paths(lambda path, seed=seed: f"{seed}/{path}"))
    results = runs[0].model_copy(
        update={key: [one for run in runs for one in getattr(run, key)] for key in BY_SEED}
    )
    results.save(output / "results.json")
    write_report(output, figures=True)
    return results


def better_baselines(table: EqualFairness) -> Iterator[str]:
    """The cells in which a baseline is significantly better than ours, or that ours does not reach."""
    for level in table.levels:
        for curve, one in level.standings.items():
            if table.ours not in level.standings:
                yield f"at {level.value}: {curve.label} gets there, and ours does not"
            elif one.against_ours and one.against_ours.sign > 0:
                yield f"at {level.value}: {curve.label} is better by {one.against_ours.mean:.4f}"


def main() -> int:
    settings = gather_settings(["two_sided"], {})
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data-path", required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--models", type=Path)
    parser.add_argument("--datasets", nargs="+", default=settings["dataset"])
    parser.add_argument("--seeds", nargs="+", type=int, default=settings["fair"]["seeds"])
    parser.add_argument("--rerank", nargs="+", default=settings["fair"]["rerank"])
    parser.add_argument("--report-on", choices=["test", "valid"], default="test")
    arguments = parser.parse_args()
    settings["fair"] |= {
        "seeds": arguments.seeds,
        "rerank": arguments.rerank,
        "report_on": arguments.report_on,
    }

    better = []
    for dataset in arguments.datasets:
        own, output = (
            settings | {"dataset": dataset, "data_path": arguments.data_path},
            arguments.output / dataset,
        )
        if arguments.models:
            results = from_checkpoints(own, arguments.models, output)
        else:
            results = rf.run(config_dict=own, output=output, quiet=True)
        for key in WORST:
            table = analyse(results.model_copy(update={"frontier_accuracy": key}), output)[0].equal_fairness
            assert table is not None
            print(f"## {dataset}\n\n{as_markdown(equal_fairness_table(table))}\n", flush=True)
            better += [f"{dataset}, {key}, {cell}" for cell in better_baselines(table)]
    print("\n".join(better) or "No baseline gives the worst group significantly more.")
    return int(bool(better))


if __name__ == "__main__":
    raise SystemExit(main())
