"""The most valuable lists that keep to all rules and to a budget for C_KL.

Once every limit has a price, users are independent: each takes the list that is worth most at those prices.
Read the modules in this order.

From a problem to the solver's terms, and back:

    reranker         the options, and the entry point
    rule_candidates  which candidates the rules call for
    values           what each candidate is worth
    users            all users' candidates as plain arrays
    limits/          each kind of limit, as an object with prices
    task             the limits of one problem, and its solution
    fitting          the typed result; `conflicts` names the rules that cannot hold

The solver, which knows limits only through `LimitSet`:

    lists            one user's best list, by `two_groups`, or by `shortlists` and `local_search`
    list_rules/      that list again, if it breaks a cap or a floor that every list must keep
    list_maker       many users' best lists, and what each list gives
    price_search     the prices at which those lists nearly keep to the limits
    rounding         lists change until the limits hold strictly; for a few users, by `annealing` too
    priced_lists     one search and its rounding

The order of things:

    fetching         more candidates, where `outsiders` finds that one would enter a list
    stages           the rules first, then the budget, then the value
    tight_budget     the default budget for C_KL
    coverage         unseen items, put in last
"""

from recbole_fair.reranking.methods.optimal.reranker import OptimalOptions, optimal

__all__ = ["OptimalOptions", "optimal"]
