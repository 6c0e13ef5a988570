"""`recbole-fair convert`: make RecBole's atomic files from a plain table."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path

from recbole_fair.cli.flags import add_layout_flags, comma_separated, layout_of, new_parser, pairs, path
from recbole_fair.errors import InputError, suggest
from recbole_fair.files.reading.list_cells import LIST_SEPARATOR
from recbole_fair.files.systems.sources import sources_of
from recbole_fair.files.writing.conversion import Conversion, convert
from recbole_fair.files.writing.tables import check_outputs
from recbole_fair.pipeline.console import plain_console
from recbole_fair.settings.reading import ReadingOptions

_FIELD_TYPES = ("token", "token_seq", "float")


def main(argv: Sequence[str]) -> None:
    """Run the command. `argv` are the arguments that follow its name."""
    arguments = _parser().parse_args(argv)
    name = arguments.dataset
    if Path(name).name != name or name in ("", ".."):
        raise InputError(f"--dataset is a name, not the path '{name}'. Give the folder in --data_path.")
    if arguments.items and not arguments.item_fields:
        raise InputError("--items needs --item-fields: name the columns to carry over.")
    if arguments.seed < 0 or (arguments.sample_users is not None and arguments.sample_users < 1):
        raise InputError("--sample-users must be at least 1, and --seed at least 0.")
    if arguments.row_order and arguments.time_column:
        raise InputError("--row-order and --time-column each say what the time is. Keep one.")

    inter, item = (arguments.data_path / name / f"{name}.{suffix}" for suffix in ("inter", "item"))
    check_outputs([inter, item], [file for file in (arguments.interactions, arguments.items) if file])
    for file in (inter, item):
        if file.exists() and not arguments.overwrite:
            raise InputError(f"{file} exists. Choose another --dataset, or pass --overwrite.")
    tables = {"interactions": arguments.interactions, "items": arguments.items}
    item_fields = dict(map(_name_and_type, arguments.item_fields))
    reading = layout_of(arguments, list(tables)) | {"decimal_comma": arguments.decimal_comma}
    # Where the separator is given for a field, an item's id may well hold it.
    if arguments.list_separator and "token_seq" not in item_fields.values():
        reading["list_separator"].setdefault("interactions", arguments.list_separator)
    sources = sources_of(tables, ReadingOptions.parse(reading, ""))
    job = Conversion(
        sources["interactions"],
        items=sources.get("items"),
        row_order=arguments.row_order,
        item_fields=item_fields,
        list_separator=arguments.list_separator or LIST_SEPARATOR,
        first_value=arguments.first_value,
        where=pairs("--where", arguments.where, "click=1"),
        sample_users=arguments.sample_users,
        seed=arguments.seed,
    )
    notes = convert(job, inter, item)
    if item.exists() and not job.item_fields:
        notes.append(f"{item} was there before, and is unchanged.")
    command = ["recbole-fair", "--model=BPR", f"--dataset={name}", f"--data_path={arguments.data_path}"]
    notes.append(f"Use it with: {shlex.join(command)}")
    plain_console().out("\n".join(notes))


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("convert", "Make RecBole's atomic files from CSV, TSV, Parquet, JSON lines or .xlsx.")
    add = parser.add_argument
    add("interactions", type=path, metavar="FILE", help="a row for each interaction, or for each user")
    add("-d", "--dataset", required=True, metavar="NAME", help="writes DATA_PATH/NAME/NAME.inter and .item")
    add("--data_path", "--data-path", type=path, default=Path("dataset"), help="default: dataset")
    add("--items", type=path, metavar="FILE", help="holds the item fields (default: the interactions do)")
    add(
        "--item-fields",
        type=comma_separated,
        action="extend",
        default=[],
        metavar="A,B:TYPE",
        help="token (default), token_seq or float",
    )
    add(
        "--list-separator",
        metavar="TEXT",
        help="splits a token_seq field (default: |) or, without one, the items of the interactions",
    )
    add("--first-value", action="store_true", help="where an item's rows disagree, take the first")
    add("--where", action="append", default=[], metavar="COLUMN=VALUE", help="keep only these rows")
    add("--sample-users", type=int, metavar="N", help="keep N users, drawn at random")
    add("--seed", type=int, default=0, help="of that draw (default: 0)")
    add("--overwrite", action="store_true", help="replace the data set's files if they exist")
    add = add_layout_flags(parser, ["interactions", "items"])
    add(
        "--time-column",
        metavar="NAME",
        help="numbers or ISO dates (default: timestamp, datetime, time or date)",
    )
    add("--row-order", action="store_true", help="take the order of the rows for time")
    add("--rating-column", metavar="NAME", help="default: rating, if the file has it")
    add("--decimal-comma", action="store_true", help="numbers are written like 4,5")
    return parser


def _name_and_type(field: str) -> tuple[str, str]:
    """One entry of --item-fields, such as `genres:token_seq`."""
    name, _, kind = field.partition(":")
    if kind and kind not in _FIELD_TYPES:
        raise InputError(f"--item-fields {field}: unknown type '{kind}'. {suggest(kind, _FIELD_TYPES)}")
    return name, kind or "token"
