"""What II-GOOT's numbers become when users are matched, and share, before the data is split.

The method below reads validation and test labels on purpose. It is here to measure that leak, and is no part
of the package.

python benchmarks/matching_on_all_data.py --data-path dataset
"""

import argparse
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

import recbole_fair as rf
from recbole_fair.experiment.plan import plan_jobs
from recbole_fair.plugin.training import TrainingContext, training_methods
from recbole_fair.settings.sources import gather_settings
from recbole_fair.sharing import TransportOptions, pair_users

LEAKY = "ii_goot_matched_on_all_data"


def partners_of(history: csr_array, advantaged: np.ndarray) -> csr_array:
    """Users × users: 1 for each pair that has something in common, both ways."""
    pairs = pair_users(history[1:, 1:], advantaged[1:], TransportOptions())
    alike = pairs.similarity > 0
    places = (pairs.users[alike] + 1, pairs.partners[alike] + 1)
    one_way = csr_array((np.ones(alike.sum()), places), shape=(len(advantaged),) * 2)
    return one_way + one_way.T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-path", required=True)
    parser.add_argument("--dataset", default="amazon-grocery")
    parser.add_argument("--output", default="out/ii_goot_leak")
    arguments = parser.parse_args()
    direct = {"model": "BPR", "dataset": arguments.dataset, "data_path": arguments.data_path, "seed": 2020}
    direct |= {"fair.train": ["ii_goot"], "fair.rerank": []}
    settings = gather_settings(["ii_goot_table1"], direct)
    (scenario,) = plan_jobs(settings)[0].load()
    splits, train = scenario.splits, scenario.splits.history
    valid, test = (csr_array(part.inter_matrix("csr")) for part in splits.parts.values())
    everything = (train + valid + test).sign()
    ii_goot = training_methods["ii_goot"]

    # Only the matching sees all the data: what is shared is still the partner's training items.
    @rf.register_training_method(LEAKY, options=ii_goot.options, needs=ii_goot.needs)
    def matched_on_all_data(options: Any, context: TrainingContext) -> rf.Recipe:
        borrowed = (partners_of(everything, context.advantaged) @ train > train) * options.share_weight
        return replace(
            ii_goot.prepare(options, replace(context, history=everything, plan_folder=None)),
            borrowed=borrowed,
        )

    for name, history in (("training data", train), ("all data", everything)):
        partners = partners_of(history, scenario.advantaged)
        holds = (partners @ train).multiply(test).sum(axis=1) > 0
        print(f"Matched on {name}: {holds.sum() / partners.nnz:.1%} of paired users borrow their test item")
    for rule in settings["fair"]["backbone"]:
        if rule.get("train") == "ii_goot":
            rule["train"] = ["ii_goot", LEAKY]
    settings["fair"]["train"] = ["ii_goot", LEAKY]
    rf.run(config_dict=settings, output=arguments.output)


if __name__ == "__main__":
    main()
