"""The light distribution is the same package, less the libraries that only training needs."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FULL, LIGHT = (tomllib.loads((folder / "pyproject.toml").read_text()) for folder in (ROOT, ROOT / "light"))
ONLY_FOR_TRAINING = ("recbole", "kmeans-pytorch", "psutil", "torch", "POT")
# Python treats a name that is None in `sys.modules` as not installed.
WITHOUT_TRAINING = (
    "import sys; sys.modules.update(dict.fromkeys(['recbole', 'torch', 'ray', 'ot', 'psutil']))\n"
)


def run_light(code, folder):
    return subprocess.run(
        [sys.executable, "-c", WITHOUT_TRAINING + code], cwd=folder, capture_output=True, text=True
    )


def test_both_distributions_agree():
    full, light = FULL["project"], LIGHT["project"]
    shared = [name for name in full["dependencies"] if not name.startswith(ONLY_FOR_TRAINING)]
    assert light["dependencies"] == shared
    assert light["optional-dependencies"].items() <= full["optional-dependencies"].items()
    assert (light["requires-python"], light["scripts"]) == (full["requires-python"], full["scripts"])
    version_file = ROOT / FULL["tool"]["hatch"]["version"]["path"]
    assert version_file.samefile(ROOT / "light" / LIGHT["tool"]["hatch"]["version"]["path"])


def test_the_demo_names_what_to_install(tmp_path):
    done = run_light("from recbole_fair.cli.main import main; sys.exit(main([]))", tmp_path)
    assert done.returncode == 2
    assert "pip uninstall recbole-fair-light" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
def test_every_public_name_imports_or_names_what_to_install(tmp_path):
    code = """
import recbole_fair as rf
for name in rf.__all__:
    try:
        getattr(rf, name)
    except ImportError as error:
        assert "recbole-fair-light" in str(error), error
        print(name)
"""
    done = run_light(code, tmp_path)
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) == {
        *("run", "fair_trainer", "install", "load_dataset"),
        *("Adapter", "Need", "Recipe", "register_adapter", "register_training_method"),
    }
