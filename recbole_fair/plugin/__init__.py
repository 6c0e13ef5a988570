"""The only part that imports RecBole: loading, trainer hooks, evaluation and metric classes."""

from importlib.util import find_spec

from recbole_fair.errors import NeedsFullInstall
from recbole_fair.threads import yield_to_other_jobs

if find_spec("recbole") is None:
    raise NeedsFullInstall(
        "Training or loading a model needs RecBole and torch, which recbole-fair-light leaves out. Run "
        "`pip uninstall recbole-fair-light`, and install the full recbole-fair: `pip install .` in its "
        "repository. The commands audit, compare, rerank and report work without it."
    )

yield_to_other_jobs()
