"""The main command: the flags of RecBole's `run_recbole.py`, and any setting as `--key=value`."""

import argparse
import gc
from collections.abc import Iterator
from itertools import permutations
from typing import Any

from recbole_fair import __version__
from recbole_fair.cli.collection import without_collection
from recbole_fair.cli.flags import split_files
from recbole_fair.cli.main import COMMANDS
from recbole_fair.errors import InputError, suggest
from recbole_fair.settings.sources import gather_settings
from recbole_fair.settings.values import is_text_key, parse_value

_EPILOG = """\
Any other setting is given as --key=value, with dots for nested ones:
  recbole-fair -m LightGCN -d ml-100k --epochs=20 --fair.rerank=[pct,optimal] --eval_args.mode=uni99

With no model, data set, config or checkpoint, the demo runs on ml-100k.

other commands (each has its own --help):
  recbole-fair audit     measure the lists that any system served
  recbole-fair compare   see what a rule would cost any system, from its scores
  recbole-fair rerank    rerank any system's scores, from file to file
  recbole-fair report    rebuild the report and tables from stored results
  recbole-fair convert   turn CSV files into RecBole's atomic files
"""


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="recbole-fair",
        description="Train, rerank and measure the fairness of RecBole models.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument(
        "-m", "--model", action="append", help="a RecBole model, or several with commas (default: BPR)"
    )
    parser.add_argument(
        "-d", "--dataset", action="append", help="a folder in data_path, or several (default: ml-100k)"
    )
    parser.add_argument(
        "-c",
        "--config_files",
        action="extend",
        nargs="+",
        default=[],
        metavar="FILE",
        help="YAML files or names of shipped configs; later ones win",
    )
    parser.add_argument(
        "--checkpoint", action="append", help="evaluate and rerank this saved model, without training"
    )
    parser.add_argument(
        "--output", action="append", help="the folder for all that the run writes (default: fair_output)"
    )
    parser.add_argument("--version", action="version", version=__version__)
    flags, rest = parser.parse_known_args(argv)
    for name, values in vars(flags).items():
        for value in values or ():
            _refuse_empty(name, value)
    settings = parse_settings(rest)
    paths = parse_settings(
        [f"--{name}={path}" for name in ("output", "checkpoint") for path in vars(flags)[name] or ()]
    )
    models, datasets = _together("model", flags.model), _together("dataset", flags.dataset)
    files = [file for given in flags.config_files for file in split_files(given)]
    if not (models or datasets or files or flags.checkpoint):
        files = ["demo"]

    with without_collection():  # RecBole takes seconds to import
        from recbole_fair.experiment.run import run
        from recbole_fair.plugin.key_check import LAUNCHER_KEYS, refuse_wrong_keys, unread_keys

        gc.freeze()  # the collection after each model need not walk the libraries

    only_typed = gather_settings([], settings).keys() - gather_settings(files, {}).keys() - LAUNCHER_KEYS
    if unread_keys(dict.fromkeys(only_typed)):
        given = gather_settings(files, settings)
        refuse_wrong_keys(
            {key: given[key] for key in given if key not in ("output", "checkpoint")}, None, only_typed
        )
    run(models, datasets, files, settings, paths.get("output"), checkpoint=paths.get("checkpoint"))


def parse_settings(arguments: list[str]) -> dict[str, str]:
    """`--key=value` and `--key value`, with the values still as text."""
    settings: dict[str, str] = {}
    remaining = list(arguments)
    while remaining:
        argument = remaining.pop(0)
        if not argument.startswith("--"):
            hint = "Quote a value that has spaces." if settings else suggest(argument, COMMANDS)
            raise InputError(f"'{argument}' is neither a command nor a --key=value setting. {hint}")
        key, equals, value = argument[2:].partition("=")
        if not equals:
            if not remaining or remaining[0].startswith("--"):
                raise InputError(f"--{key} needs a value: write --{key}=VALUE.")
            value = remaining.pop(0)
        if is_text_key(key) and not key.endswith("separator"):
            _refuse_empty(key, value)
        if settings.setdefault(key, value) != value:
            raise InputError(f"--{key} is given twice, as '{settings[key]}' and '{value}'. Keep one.")
    _refuse_overlaps(settings)
    return settings


def _together(key: str, given: list[str] | None) -> Any:
    """The names in all uses of one flag."""
    if not given or len(given) == 1:
        return given and given[0]
    from recbole_fair.settings.values import by_commas  # it brings in the rerankers

    return [name for text in given for name in by_commas(parse_value(key, text))]


def _refuse_empty(key: str, value: str) -> None:
    if not value.strip():
        raise InputError(
            f"--{key} is empty, as an unset shell variable leaves it. Give a value, or remove it."
        )


def _refuse_overlaps(settings: dict[str, str]) -> None:
    """A dotted flag and a flag for its whole block can set the same thing."""
    given = [
        (flag, *leaf) for flag, text in settings.items() for leaf in _leaves(flag, parse_value(flag, text))
    ]
    for (flag, key, value), (other_flag, other_key, other) in permutations(given, 2):
        if other_key.startswith(f"{key}.") or (other_key == key and other != value):
            raise InputError(f"--{flag} and --{other_flag} both set {key}. Keep one.")


def _leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _leaves(f"{key}.{name}", inner)
    else:
        yield key, value
