"""What the report shows. A section is a module whose function `section` turns an `Analysis` into a `Section`.

To add tables or figures, write such a module and name it in `SECTIONS`.
"""

from recbole_fair.report.sections import (
    activity,
    calibration,
    click_costs,
    clicks,
    cost_curve,
    exposure,
    item_accuracy,
    methods,
    results,
    rules,
    slices,
    trade_off,
    training,
    user_groups,
)

# In the order of the page. One that has nothing to show is left out.
SECTIONS = (
    results.section,
    methods.section,
    click_costs.section,
    rules.section,
    slices.section,
    exposure.section,
    clicks.section,
    cost_curve.section,
    trade_off.section,
    user_groups.section,
    item_accuracy.section,
    activity.section,
    calibration.section,
    training.section,
)
