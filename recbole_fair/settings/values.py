"""YAML as RecBole's users write it. `1e-6` is a number, `None` is null, and labels and paths are text."""

import ast
import re
from typing import Any

import yaml

from recbole_fair.errors import InputError

MAX_DEPTH = 20
MAX_VALUES = 100_000
MAX_BYTES = 1_000_000

_TEXT_KEY = re.compile(
    r"field|contains|relative_to|by|cross|advantaged|minority|traffic|user_weights|model|dataset|output|checkpoint"
    r"|.*_(path|dir|separator|FIELD)"
)
_TEXT, _NULL, _MERGE = (f"tag:yaml.org,2002:{tag}" for tag in ("str", "null", "merge"))


class _Loader(yaml.SafeLoader):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.depth = self.values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise InputError(f"it nests more than {MAX_DEPTH} levels deep")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def retag(self, node: yaml.Node, as_text: bool, depth: int = 0) -> None:
        """Keep keys and labels as they were typed. An alias counts at each use against the limit."""
        self.values += 1
        if depth > MAX_DEPTH or self.values > MAX_VALUES:
            raise InputError(f"it holds more than {MAX_VALUES:,} values or {MAX_DEPTH} levels")
        if isinstance(node, yaml.ScalarNode):
            unset = node.value in ("", "~", "null") and node.tag == _NULL
            if (as_text and not unset) or re.fullmatch(r"0\d+", node.value):
                node.tag = _TEXT
            elif node.value == "None" and node.style is None:
                node.tag = _NULL
        elif isinstance(node, yaml.SequenceNode):
            for child in node.value:
                self.retag(child, as_text, depth + 1)
        else:
            seen = set()
            for key, child in node.value:
                line = key.start_mark.line + 1
                if not isinstance(key, yaml.ScalarNode):
                    raise InputError(f"the key on line {line} is not a name")
                if key.value in seen:
                    raise InputError(f"'{key.value}' is given twice (line {line}); keep one")
                seen.add(key.value)
                key.tag = key.tag if key.tag == _MERGE else _TEXT
                self.retag(child, is_text_key(key.value), depth + 1)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)
_Loader.add_implicit_resolver("!percent", re.compile(r"\d+(\.\d+)? ?%$"), list("0123456789"))
_Loader.add_constructor("!percent", lambda _, node: float(f"{node.value.rstrip(' %')}e-2"))
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def is_text_key(key: str) -> bool:
    """Whether the value of this dotted key is a label, a name or a path, which stays as it was typed."""
    return _TEXT_KEY.fullmatch(key.rpartition(".")[2]) is not None


def parse_yaml(text: str, *, as_text: bool = False) -> Any:
    """The value of the YAML document `text`. With `as_text`, a value such as `1e3` or `no` stays text."""
    loader = _Loader(text)
    node = loader.get_single_node()
    if node is None:
        return None
    loader.retag(node, as_text)
    return loader.construct_document(node)


def parse_value(key: str, text: str) -> Any:
    """The value of `key`, from a flag's or `config_dict`'s `text`. What is not YAML stays text."""
    as_text = is_text_key(key)
    if not text.strip() or (as_text and not text.startswith(("[", "'", '"'))):
        return None if text == "None" and key.endswith(("_path", "_FIELD")) else text
    try:
        if re.fullmatch(r"\([\d\s.,]*\)", text) and "interval" not in key:
            return list(ast.literal_eval(f"[{text[1:-1]}]"))
        return parse_yaml(text, as_text=as_text)
    except (yaml.YAMLError, SyntaxError):
        return text
    except InputError as error:
        raise InputError(f"{key}: {error}.") from None


def is_number(value: Any) -> bool:
    """Whether `value` is an int or a float. True and False are not."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def listed(value: Any) -> list[Any]:
    """`value` as a list: None is an empty one, and a single value is a list of one."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def by_commas(value: Any) -> list[Any]:
    """`value` as a list, where text such as `5,10` stands for a list without its brackets."""
    if not isinstance(value, str):
        return listed(value)
    parts = re.split(r"\s*,\s*", value.strip())
    return [int(part) if part.isdecimal() and part[0] != "0" else part for part in parts]
