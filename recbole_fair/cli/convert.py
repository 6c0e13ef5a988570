"""`recbole-fair convert`: make RecBole's atomic files from a plain table."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from recbole_fair.errors import InputError, suggest
from recbole_fair.files.conversion import Conversion, convert
from recbole_fair.files.reading import LIST_SEPARATOR, Source
from recbole_fair.files.tables import check_outputs

_FIELD_TYPES = ("token", "token_seq", "float")


def main(argv: Sequence[str]) -> None:
    arguments = _parser().parse_args(argv)
    name = arguments.dataset
    if Path(name).name != name or name in ("", ".."):
        raise InputError(f"--dataset is a name, not the path '{name}'. Give the folder in --data_path.")
    if arguments.items and not arguments.item_fields:
        raise InputError("--items needs --item-fields: name the columns to carry over.")
    if arguments.seed < 0 or (arguments.sample_users is not None and arguments.sample_users < 1):
        raise InputError("--sample-users must be at least 1, and --seed at least 0.")
    if not all("=" in condition for condition in arguments.where) or not arguments.list_separator:
        raise InputError(
            "Write --where as COLUMN=VALUE, like click=1, and give --list-separator a character."
        )

    inter, item = (arguments.data_path / name / f"{name}.{suffix}" for suffix in ("inter", "item"))
    check_outputs([inter, item], [path for path in (arguments.interactions, arguments.items) if path])
    for path in (inter, item):
        if path.exists() and not arguments.overwrite:
            raise InputError(f"{path} exists. Choose another --dataset, or pass --overwrite.")
    job = Conversion(
        Source(arguments.interactions, arguments.encoding, names=arguments.names),
        user_column=arguments.user_column,
        item_column=arguments.item_column,
        time_column=arguments.time_column,
        rating_column=arguments.rating_column,
        items=arguments.items,
        item_fields=dict(map(_typed, arguments.item_fields)),
        list_separator=arguments.list_separator,
        first_value=arguments.first_value,
        where=dict(condition.split("=", 1) for condition in arguments.where),
        sample_users=arguments.sample_users,
        seed=arguments.seed,
    )
    notes = convert(job, inter, item)
    if item.exists() and not job.item_fields:
        notes.append(f"{item} was there before, and is unchanged.")
    notes.append(f"Use it with: recbole-fair --model=BPR --dataset={name} --data_path={arguments.data_path}")
    Console().out("\n".join(notes), highlight=False)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="recbole-fair convert", description="Make RecBole's atomic files from CSV, TSV or Parquet."
    )

    def path(text: str) -> Path:
        return Path(text).expanduser()

    def listed(text: str) -> tuple[str, ...]:
        return tuple(part.strip() for part in text.split(","))

    add = parser.add_argument
    add("interactions", type=path, metavar="FILE", help="one row per interaction")
    add("-d", "--dataset", required=True, metavar="NAME", help="writes DATA_PATH/NAME/NAME.inter and .item")
    add("--data_path", "--data-path", type=path, default=Path("dataset"), help="default: dataset")
    add("--user-column", default="user_id", metavar="NAME", help="default: user_id")
    add("--item-column", default="item_id", metavar="NAME", help="default: item_id")
    add("--time-column", metavar="NAME", help="numbers or ISO dates (default: timestamp, else the row order)")
    add("--rating-column", metavar="NAME", help="default: rating, if the file has it")
    add("--names", type=listed, metavar="A,B", help="the columns of a FILE that has no header")
    add("--items", type=path, metavar="FILE", help="holds the item fields (default: the interactions do)")
    add(
        "--item-fields",
        type=listed,
        default=(),
        metavar="A,B:TYPE",
        help="token (default), token_seq or float",
    )
    add("--list-separator", default=LIST_SEPARATOR, metavar="TEXT", help="splits a token_seq (default: |)")
    add("--first-value", action="store_true", help="where an item's rows disagree, take the first")
    add("--where", action="append", default=[], metavar="COLUMN=VALUE", help="keep only these rows")
    add("--sample-users", type=int, metavar="N", help="keep N users, drawn at random")
    add("--seed", type=int, default=0, help="of that draw (default: 0)")
    add("--encoding", help="of the inputs (default: UTF-8)")
    add("--overwrite", action="store_true", help="replace the data set's files if they exist")
    return parser


def _typed(field: str) -> tuple[str, str]:
    name, _, kind = field.partition(":")
    if kind and kind not in _FIELD_TYPES:
        raise InputError(f"--item-fields {field}: unknown type '{kind}'. {suggest(kind, _FIELD_TYPES)}")
    return name, kind or "token"
