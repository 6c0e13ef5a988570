"""Rules within each list. They are hard, so they have no price: a user's best list simply keeps them.

tables      the rules as the arrays that the kernels read
search      the most valuable list that keeps them, by branch and bound
polish      moves that improve such a list under a weight on KL
keeping     the one entry point for the fit and for serving
"""

from recbole_fair.reranking.methods.optimal.list_rules.keeping import broken_counters, keep_list_rules
from recbole_fair.reranking.methods.optimal.list_rules.tables import ListRules

__all__ = ["ListRules", "broken_counters", "keep_list_rules"]
