"""What the demo does after its comparison: it audits the model's lists by a rule, and then meets the rule."""

import io
from contextlib import redirect_stdout
from pathlib import Path

from recbole_fair.experiment.on_tables import audit
from recbole_fair.experiment.run import run
from recbole_fair.pipeline.console import Display
from recbole_fair.plugin import ranks
from recbole_fair.results import Results

LIST_RULE = {
    "items_are": "films",
    "item_groups": {"field": "release_year"},
    "rules": [{"field": "release_year", "per_list": {"max": 5}}],
}


def audit_and_meet_a_list_rule(results: Results, output: Path) -> None:
    """Write two more reports into folders within `output`, and print what each found.

    `results` are the demo's own, whose first row has the model's untouched lists.
    """
    untouched = results.rows[0]
    reranked = run(
        config_dict={"fair": LIST_RULE | {"rerank": ["optimal"], "cost_curve": []}},
        checkpoint=output / untouched.checkpoint,
        output=output / "list_rule",
        quiet=True,
    ).rows[-1]
    if ranks.rank() != 0:
        return
    films = Path(results.settings["ml-100k/BPR"]["data_path"], "ml-100k.item")
    served = results.lists(untouched)[["user_id", "item_id", "rank"]]
    with redirect_stdout(io.StringIO()):  # one sentence stands in for the audit's tables
        audited = audit(served, films, fair=LIST_RULE, output=output / "audit").rows[0]

    before, after = (row.metrics["ndcg@10"] for row in (untouched, reranked))
    Display(quiet=False, animate=False).say(
        f"\nAn audit of the model's own lists: {audited.rules[0].sentence}\n"
        f"Report:  {output / 'audit' / 'report.html'}\n"
        f"Reranked by optimal: {reranked.rules[0].sentence} NDCG@10 goes from {before:.4f} to {after:.4f}.\n"
        f"Report:  {output / 'list_rule' / 'report.html'}"
    )
