"""A stored model goes stale with the code that trained it, and with nothing else."""

import shutil
from pathlib import Path

import pytest

import recbole_fair
from recbole_fair.plugin.code_digest import _hash_of_sources, own_code
from recbole_fair.plugin.config import build_config
from recbole_fair.plugin.fitting import training_digest
from recbole_fair.plugin.models import find_model
from recbole_fair.plugin.training import Adapter, Recipe, TrainingMethod, training_methods, zoo

SOURCE = """
from functools import cache

LIMIT = 3

@cache
def helper(a, b=2):
    return round(a / b, ndigits=LIMIT)

class Term:
    def __call__(self, step):
        return helper(step)

def prepare(options, context):
    return Term()

def unused():
    return 1
"""


def digest_of(source):
    scope = {"__name__": "notebook"}
    exec(source, scope)
    return own_code(scope["prepare"])


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("    return helper", "    # A comment.\n\n        return helper", False),
        ("b=2):\n", 'b=2):\n    """A docstring."""\n', False),
        ("Term:\n", 'Term:\n    """A docstring."""\n', False),
        ("return 1", "return 2", False),
        ("LIMIT = 3", "LIMIT = 4", True),
        ("b=2", "b=3", True),
        ("a, b=2", "b, a=2", True),
        ("a / b", "a * b", True),
        ("ndigits=", "number=", True),
        ("helper(step)", "helper(-step)", True),
    ],
)
def test_edits_to_a_users_method(old, new, matters):
    assert (digest_of(SOURCE.replace(old, new)) != digest_of(SOURCE)) == matters


def test_using_a_name_of_the_package_changes_nothing(monkeypatch):
    source = "import recbole_fair as rf\ndef prepare(options, context): return rf.Recipe()"
    monkeypatch.delitem(vars(recbole_fair), "Recipe", raising=False)
    before = digest_of(source)
    monkeypatch.setitem(vars(recbole_fair), "Recipe", Recipe)
    assert digest_of(source) == before


def test_registering_a_method_or_another_models_adapter_changes_nothing(monkeypatch):
    arguments = ("ii_goot", find_model("BPR"), build_config("BPR", "tiny", {}))
    before = training_digest(*arguments)
    monkeypatch.setitem(training_methods, "mine", TrainingMethod(lambda options, context: Recipe()))
    monkeypatch.setitem(zoo._registered, find_model("NeuMF"), Adapter(summed=True))
    assert training_digest(*arguments) == before
    monkeypatch.setitem(zoo._registered, find_model("BPR"), Adapter(summed=True))
    assert training_digest(*arguments) != before


@pytest.mark.parametrize(
    ("file", "matters"),
    [("plugin/training/plans.py", True), ("sharing/__init__.py", True), ("reranking/methods/pct.py", False)],
)
def test_an_edit_to_our_training_code_changes_the_hash(tmp_path, file, matters):
    package = Path(recbole_fair.__file__).parent
    copy = shutil.copytree(package, tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__"))
    (copy / file).write_bytes((copy / file).read_bytes() + b"LIMIT = 1\n")
    assert (_hash_of_sources(copy) != _hash_of_sources(package)) == matters
