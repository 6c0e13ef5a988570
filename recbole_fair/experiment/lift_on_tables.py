"""`Lift.fit`: it reads its tables as `compare` does, so both fit the same `lift`."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from recbole_fair.core.notes import Notes
from recbole_fair.errors import InputError
from recbole_fair.files.reading.columns import ITEM, USER
from recbole_fair.files.reading.source import Source
from recbole_fair.files.systems.inputs import Inputs
from recbole_fair.files.systems.layout import TableLayout, padding_ids, without_padding
from recbole_fair.files.systems.reader import UsersAndItemsReader
from recbole_fair.files.systems.scored import read_scores
from recbole_fair.files.systems.sources import inputs_of
from recbole_fair.pipeline.groups import user_groups
from recbole_fair.registry import Method
from recbole_fair.rescoring.lift import FittedLift, LiftOptions, fit_lift
from recbole_fair.rescoring.rescorer import RescoringContext
from recbole_fair.settings.fair import parse_fair
from recbole_fair.settings.reading import ScoredOptions

logger = logging.getLogger("recbole_fair")


def fit_on_tables(
    tables: Mapping[str, Any], options: Mapping[str, Any], groupings: Any, seed: int, reading: dict[str, Any]
) -> FittedLift:
    """Read the tables and fit `lift`.

    Args:
        tables: The arguments "scores", "history", "validation" and "users" of `Lift.fit`.
        options: The fields of `LiftOptions`.
        groupings: `fair.user_groups`, or None.
        seed: The fit's.
        reading: The fields of `ScoredOptions`.
    """
    if tables["history"] is None:
        raise InputError(
            "Lift.fit needs a history: a table with user_id, item_id and, optionally, timestamp."
        )
    has_scores = tables["scores"] is not None
    if has_scores != (tables["validation"] is not None):
        raise InputError(
            "`scores` and `validation` weigh a model's score in together. Give both, or neither."
        )
    lift_options = LiftOptions.parse(dict(options), "")
    fair = parse_fair({"rescore": ["lift"], "user_groups": groupings}, {"base": Method()})
    given = {name: table for name, table in tables.items() if table is not None}
    inputs = inputs_of(given, ScoredOptions.parse(reading, ""))
    inputs = replace(inputs, history=inputs.history or inputs.main)
    inputs, notes = replace(inputs, items=_catalogue(inputs)), Notes()

    validation = None
    if has_scores:
        known, _, split = read_scores(inputs, fair, notes)
        assert split is not None
        validation = split.for_rescorer()
    else:
        reader = UsersAndItemsReader(inputs, fair, notes)
        history = without_padding(TableLayout.of(inputs.main).read(), reader.padding, notes)[0]
        known = reader.read(history, history.ids(USER).values, None)
    for note in notes:
        logger.info(note)
    specs = fair.user_groupings[0] if lift_options.groups else ()
    context = RescoringContext(known, tuple(user_groups(known, spec) for spec in specs), validation, seed)
    return fit_lift(context, lift_options)[0]


def _catalogue(inputs: Inputs) -> Source:
    """A table of the items that the history or the scores hold."""
    padding = padding_ids(inputs.padding, pa.array([], pa.string()))
    ids = [
        without_padding(TableLayout.of(source).read(), padding, Notes())[0].ids(ITEM).values
        for source in (inputs.main, inputs.history)
        if source is not None
    ]
    return Source(Path("items"), data=pa.table({ITEM: pa.concat_arrays(ids).unique()}), table="items")
