"""A table of scores or of served lists, as a system for the pipeline."""

from recbole_fair.core.notes import Notes
from recbole_fair.core.users_and_items import UsersAndItems
from recbole_fair.files.systems.inputs import Inputs
from recbole_fair.files.systems.scored import read_scores
from recbole_fair.files.systems.served import read_served
from recbole_fair.files.systems.settings import TableSettings
from recbole_fair.pipeline.system import Split, System


def scored_system(inputs: Inputs, settings: TableSettings, notes: Notes) -> tuple[System, UsersAndItems]:
    """The scores in `inputs` as a system, read under `settings`, and its users and items. Adds to `notes`."""
    known, reported, validation = read_scores(inputs, settings.fair, notes)
    return _system(inputs, settings, reported, validation), known


def served_system(inputs: Inputs, settings: TableSettings, notes: Notes) -> tuple[System, UsersAndItems, int]:
    """`scored_system` for served lists. It also returns how many ranks count."""
    known, split, k = read_served(inputs, settings.fair, settings.topk, notes)
    return _system(inputs, settings, split, None), known, k


def _system(inputs: Inputs, settings: TableSettings, reported: Split, validation: Split | None) -> System:
    model, dataset = (source.path.absolute().name.partition(".")[0] for source in (inputs.main, inputs.items))
    return System(model, dataset, reported, validation, settings.keys.seed)
