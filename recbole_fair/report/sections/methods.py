"""What each method does, in one line."""

from recbole_fair.report.analysis import Analysis
from recbole_fair.report.blocks import ResultBlock
from recbole_fair.report.document import Section
from recbole_fair.report.table import TextTable

# Of the built-in methods. They stand here because a report is built without loading any method.
DESCRIPTIONS = {
    "base": "The model as RecBole trains it.",
    "ii_goot": "II-GOOT (AAAI 2024). Trains light users on items that they borrow from heavy users.",
    "intra": "The first half of ii_goot: each light user is trained on one heavy user's items too.",
    "inter": "The second half of ii_goot: training makes light users' embeddings more like heavy users'.",
    "soft_sharing": "Trains each user on a few likely items that they borrow from many similar users.",
    "ips": "Gives rarely chosen items more weight in training.",
    "pop_reg": "Trains the model to keep its scores from following popularity.",
    "fair_dual": "Gives more weight in training to the group of items that is furthest below its share.",
    "s_dro": "Gives more weight in training to the groups of users with the highest loss.",
    "lift": "Raises the scores of items that often go with the user's past items. Nothing is retrained.",
    "optimal": "Meets all that is asked at little cost, and by default spreads that cost over the users.",
    "pct": "PCT (RecSys 2023). Meets the target while it keeps each list close to its user's own taste.",
    "tfrom": "Serves users in turn, against a running quota for each group.",
    "regexp": "Fills each rank with the item that best trades its score against the target.",
    "boosting": "Adds a bonus to the scores of each group, tuned until the target is met.",
    "cpfair": "Adds to each score a term for fairness to items and one for fairness to users.",
    "p_mmf": "Serves users in turn, and favours the groups that have had least for their share.",
    "fa_ir": "Keeps a least number of each group's items at the top of every list.",
    "det_const_sort": "Sorts each list so that every part from the top holds each group's share.",
    "fairrec": "Lets users pick in turn, so that every item gets a least amount of exposure.",
    "welf": "Raises the welfare of users and of item groups together, with most weight on the worst off.",
    "calibrated": "Brings each list's mix of groups close to its user's history.",
    "ufr": "Narrows the gap between two groups of users, as validation data predicts it.",
    "ufr_oracle": "Narrows the gap between two groups of users by reading the test labels, as published.",
}


def section(analysis: Analysis) -> Section:
    """A line for each step of the methods that are compared. An audit compares none."""
    block = analysis.block
    rows = [[name, _described(block, step)] for step, name in _steps(block).items()]
    if block.base and block.kind == "compare":
        rows.insert(0, [block.base.name, "Each user's best-scored items, unchanged."])
    joined = any(" + " in entry.name for entry in block.entries)
    lead = "In a name, + joins the steps in the order in which they run." if joined else ""
    tables = [TextTable("", ["Method", "What it does"], rows)] if len(block.entries) > 1 else []
    return Section("methods", "The methods", tables, lead)


def _steps(block: ResultBlock) -> dict[str, str]:
    """The name that each step is shown under: the trainings, then the rescorers, then the rerankers."""
    trainings, rescorers, rerankers = zip(*(entry.steps for entry in block.entries), strict=True)
    steps = [*trainings, *rescorers, *rerankers] if block.kind == "run" else [*rescorers, *rerankers]
    return {step: block.display_names.get(step, step) for step in steps if step != "none"}


def _described(block: ResultBlock, step: str) -> str:
    text = DESCRIPTIONS.get(step, "A method of your own.")
    return f"Proposed. {text}" if step in block.proposed else text
