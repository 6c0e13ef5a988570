"""What the report shows. A section is a module whose function `section` turns an `Analysis` into a `Section`.

To add tables or figures, write such a module and name it in `MODULES`.
"""

from importlib import import_module

# In the order of the page. A section that has nothing to show is left out.
MODULES = (
    "results",
    "methods",
    "click_costs",
    "rules",
    "slices",
    "exposure",
    "clicks",
    "cost_curve",
    "trade_off",
    "user_groups",
    "item_accuracy",
    "activity",
    "calibration",
    "training",
)
SECTIONS = tuple(import_module(f"{__name__}.{name}").section for name in MODULES)
