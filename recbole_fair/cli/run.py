"""The main command: the flags of RecBole's `run_recbole.py`, and any setting as `--key=value`."""

import argparse
import gc
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from recbole_fair import __version__
from recbole_fair.cli.flags import add_config_flag, config_files_of, new_parser, refuse_empty, typed_settings
from recbole_fair.cli.main import COMMANDS, garbage_collection_paused
from recbole_fair.errors import Mistakes
from recbole_fair.settings.sources import DEFAULT_OUTPUT, gather_settings
from recbole_fair.settings.values import by_commas, parse_value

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
  recbole-fair compile   compile the kernels ahead, as for a container image
"""


def main(argv: Sequence[str]) -> None:
    """Run the command with the arguments `argv`."""
    arguments, rest = _parser().parse_known_args(argv)
    typed: dict[str, Any] = typed_settings(rest, commands=COMMANDS)
    for key in ("model", "dataset"):
        if getattr(arguments, key):
            typed[key] = _names_given(key, getattr(arguments, key))
    files = config_files_of(arguments)
    is_demo = not (arguments.model or arguments.dataset or files or arguments.checkpoint)

    with garbage_collection_paused():  # RecBole takes seconds to import
        from recbole_fair.experiment.run import run
    gc.freeze()  # the collection after each model need not walk the libraries
    files = ["demo"] if is_demo else files
    _refuse_unknown_flags(files, typed)
    results = run(
        config_file_list=files, config_dict=typed, output=arguments.output, checkpoint=arguments.checkpoint
    )
    if is_demo and not typed:
        from recbole_fair.experiment.demo import audit_and_meet_a_list_rule  # only it needs the table readers

        audit_and_meet_a_list_rule(results, Path(arguments.output or DEFAULT_OUTPUT).expanduser())


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("", "Train, rerank and measure the fairness of RecBole models.", _EPILOG)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    add = parser.add_argument
    add("-m", "--model", action="append", help="a RecBole model, or several with commas (default: BPR)")
    add("-d", "--dataset", action="append", help="a folder in data_path, or several (default: ml-100k)")
    add_config_flag(parser)
    add("--checkpoint", help="evaluate and rerank this saved model, without training")
    add("--output", help=f"the folder for all that the run writes (default: {DEFAULT_OUTPUT})")
    add("--version", action="version", version=__version__)
    return parser


def _names_given(key: str, texts: list[str]) -> Any:
    """What all the uses of --model or --dataset name together."""
    for text in texts:
        refuse_empty(f"--{key}", text)
    if len(texts) == 1:
        return texts[0]
    return [name for text in texts for name in by_commas(parse_value(key, text))]


def _refuse_unknown_flags(files: list[str], typed: dict[str, Any]) -> None:
    """A config file may hold keys of the user's own, but a flag that nothing reads is a slip."""
    from recbole_fair.experiment.plan import plan_jobs
    from recbole_fair.plugin.key_check import LAUNCHER_KEYS, refuse_wrong_keys, unread_keys

    only_typed = gather_settings([], typed).keys() - gather_settings(files, {}).keys() - LAUNCHER_KEYS
    if not unread_keys(dict.fromkeys(only_typed)):
        return
    given = gather_settings(files, typed)
    settings = {key: value for key, value in given.items() if key not in ("output", "checkpoint")}
    mistakes = Mistakes()
    with mistakes.caught():
        refuse_wrong_keys(settings, None, only_typed)
    if mistakes.lines:
        with mistakes.caught():
            plan_jobs(settings)  # so that the same message names whatever else is wrong
    mistakes.refuse()
