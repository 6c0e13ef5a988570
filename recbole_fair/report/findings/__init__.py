"""What was found, in plain sentences. The page and the terminal open with them.

A sentence never rests on a difference within the noise: "beyond the noise" means that a paired test over
users is significant, after the correction for the number of tests.
"""

from dataclasses import dataclass

from recbole_fair.report.analysis import Analysis
from recbole_fair.report.findings import choice, click_costs, log, rivals, untouched, users
from recbole_fair.report.sections.series import is_proposed


@dataclass(frozen=True)
class Findings:
    """What one comparison found, as short paragraphs.

    Attributes:
        answer: The few that the reader needs, the chief one first.
        further: The rest, which the page folds away.
        topics: The anchors of the sections that bear the answer out. They come first, and the first figure
            from there on stands beside the answer.
    """

    answer: list[str]
    further: list[str]
    topics: list[str]


def in_one_line(analysis: Analysis, answer: list[str]) -> str:
    """The gist of `answer`, with the accuracy of the method to use: for the overview of several models."""
    return " ".join([*answer[:1], choice.in_one_line(analysis.comparison)]).strip()


def findings(analysis: Analysis) -> Findings:
    """The findings of an audit, of a study with a proposed method, or of any other comparison of methods."""
    if len(analysis.block.entries) == 1:
        return _of_one_set_of_lists(analysis)
    if any(is_proposed(analysis.block, entry) for entry in analysis.block.entries):
        return _of_a_proposed_method(analysis)
    return _of_several_methods(analysis)


def _of_one_set_of_lists(analysis: Analysis) -> Findings:
    """The findings where nothing is compared, as in an audit: verdicts, exposure, gaps and clicks."""
    comparison, block = analysis.comparison, analysis.block
    verdicts, by_slice = untouched.verdicts(comparison), log.by_slice(block)
    if verdicts and block.entries[0].complies:  # "met" alone would hide a bad day
        verdicts[0] = log.met_only_overall(block) or verdicts[0]
    answer = [
        *verdicts,
        *log.scope(block),
        *log.doubtful_misses(block),
        *by_slice,
        *untouched.spread(comparison),
        *users.gaps(comparison),
        *untouched.accuracy(comparison),
        *log.clicks(comparison),
    ]
    topics = ["slices"] if by_slice else []
    topics.append("rules" if block.rules else "exposure")
    return Findings(answer, users.why_item_by_item(block), topics)


def _of_a_proposed_method(analysis: Analysis) -> Findings:
    """The findings of a study. They open with how the proposed method fares against the best baseline."""
    comparison = analysis.comparison
    at_equal_fairness, as_run = (
        rivals.at_equal_fairness(analysis.equal_fairness),
        rivals.against_best_baseline(comparison),
    )
    answer = [*(at_equal_fairness or as_run), *click_costs.in_clicks(analysis.block)]
    answer += [*choice.misses(comparison), *users.who_lost_most(comparison)]
    further = [
        *(as_run if at_equal_fairness else []),
        *choice.which_method(comparison),
        *choice.gain_and_cost(comparison),
        *choice.rule_costs(comparison),
        *untouched.starting_point(comparison),
        *users.gaps(comparison),
        *users.largest_loss(comparison),
        *choice.caveats(comparison),
    ]
    return Findings(answer, further, ["frontier" if at_equal_fairness else "results"])


def _of_several_methods(analysis: Analysis) -> Findings:
    """The findings of a comparison. They open with which method to use, and what it gains and costs."""
    comparison, block = analysis.comparison, analysis.block
    start, effect = untouched.starting_point(comparison), choice.gain_and_cost(comparison)
    rule_costs, gaps = choice.rule_costs(comparison), users.gaps(comparison)
    opening = choice.which_method(comparison)
    if block.demands and block.base and block.base.complies:  # then the chief news is that nothing is needed
        opening, start = [*start, *opening], []
    if rule_costs:
        chief, lesser = [*effect, *rule_costs], [*start, *gaps]
    elif block.demands:
        chief, lesser = [*start, *effect], gaps
    else:  # nothing is asked for the items, so the methods are about the users
        chief, lesser = [*effect, *gaps], start
    in_clicks = click_costs.in_clicks(block)
    answer = [
        *opening,
        *in_clicks,
        *choice.misses(comparison),
        *chief,
        *users.who_lost_most(comparison),
    ]
    further = [
        *rivals.at_equal_fairness(analysis.equal_fairness),
        *rivals.unlike_fairness(comparison),
        *lesser,
        *users.largest_loss(comparison),
        *choice.caveats(comparison),
    ]
    topics = ["click-costs"] if in_clicks else []
    topics.append("rules" if rule_costs else "methods")
    return Findings(answer or start, further, topics)
