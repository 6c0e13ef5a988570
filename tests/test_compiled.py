import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numba
import pytest
from numba.core import event

import recbole_fair
from recbole_fair import compiled

PACKAGE = Path(recbole_fair.__file__).parent
PROBE = """
from recbole_fair.compiled import kernel

@kernel
def twice(x):
    return 2 * x
"""
CALLER = """
from recbole_fair import probe
from recbole_fair.compiled import inlined, kernel
from recbole_fair.constants import FIXED, STEP

@kernel
def calling(x):
    return middle(x)

@inlined
def middle(x):
    return probe.twice(x)

@kernel
def stepping(x):
    return step(x)

@inlined
def step(x):
    return x + STEP

@kernel
def steady(x):
    return x + FIXED
"""
CALLS = "from recbole_fair.probe import twice; print(twice(2), twice(0.25))"


def installed_copy(folder):
    copy = shutil.copytree(PACKAGE, folder / "recbole_fair", ignore=shutil.ignore_patterns("__pycache__"))
    (copy / "probe.py").write_text(PROBE)
    return copy


def python(code, folder, **environment):
    inherited = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
    environment = {**inherited, "PYTHONPATH": str(folder), **environment}
    command = [sys.executable, "-c", code]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=True)


@pytest.mark.slow
def test_compiling_is_announced_once_and_a_cache_is_read_even_if_it_cannot_be_written(tmp_path):
    installed_copy(tmp_path)
    assert python(CALLS, tmp_path).stderr.count("Compiling") == 1
    # Permissions do not stop root, so this fails the way in which Numba tries a folder out.
    read_only = (
        "import tempfile\ndef refuse(**where): raise PermissionError\ntempfile.TemporaryFile = refuse\n"
    )
    about = "import sys; print(twice.stats.cache_path, 'numba.np.arraymath' in sys.modules)"
    finished = python(f"{read_only}{CALLS}; {about}", tmp_path)
    assert (finished.stdout.split(), finished.stderr) == (["4", "0.5", "None", "False"], "")


def test_kernels_import_and_run_where_no_cache_can_be_written(tmp_path):
    # A file in each folder's place stops root too, as permissions would not.
    copy = installed_copy(tmp_path)
    for folder in {file.parent for file in copy.rglob("*.py")}:
        (folder / "__pycache__").touch()
    home = str(copy / "__pycache__")
    with_kernels = [
        ".".join(file.relative_to(tmp_path).with_suffix("").parts)
        for file in copy.rglob("*.py")
        if "plugin" not in file.parts and any(word in file.read_text() for word in ("njit", "@kernel"))
    ]
    finished = python(f"import {', '.join(with_kernels)}; {CALLS}", tmp_path, HOME=home, XDG_CACHE_HOME=home)
    assert finished.stdout.split() == ["4", "0.5"]
    assert "NUMBA_CACHE_DIR" in finished.stderr


@pytest.mark.slow
def test_a_kernel_is_compiled_anew_only_when_what_it_reaches_has_changed(tmp_path):
    copy = installed_copy(tmp_path)
    (copy / "constants.py").write_text("STEP = FIXED = 1\n")
    (copy / "caller.py").write_text(CALLER)
    call = (
        "from recbole_fair.caller import calling, stepping, steady\n"
        "for one in calling, stepping, steady: print(one(2), len(one.stats.cache_hits))"
    )
    assert python(call, tmp_path, PYTHONDONTWRITEBYTECODE="1").stdout.splitlines() == ["4 0", "3 0", "3 0"]
    (copy / "probe.py").write_text(PROBE.replace("2 * x", "3 * x"))
    (copy / "constants.py").write_text("STEP, FIXED = 2, 1\n")
    assert python(call, tmp_path, PYTHONDONTWRITEBYTECODE="1").stdout.splitlines() == ["6 0", "4 0", "3 1"]


def test_the_host_may_compile_functions_that_belong_to_no_module():
    made = {}
    exec("def half(x): return x / 2", made)
    assert made["half"].__module__ is None
    listener = compiled._Announcement()  # the registered one may have spoken already
    with event.install_listener("numba:compile", listener):
        assert numba.njit(made["half"])(3) == 1.5
    assert not listener.made


@pytest.mark.slow
def test_after_the_compile_command_a_fit_and_its_server_compile_nothing(tmp_path):
    root, cache = PACKAGE.parent, {"NUMBA_CACHE_DIR": str(tmp_path)}
    python("from recbole_fair.cli.main import main; assert main(['compile']) == 0", root, **cache)
    work = """
import recbole_fair as rf
from tests.serving import shop
from tests.serving.test_list_rules import RULES

for rules in (shop.RULES, RULES):
    shop.serve(rf.Controller(shop.fitted(rules)), shop.catalogue(), 50, history=["i1", "unknown"])
"""
    assert "Compiling" not in python(work, root, **cache).stderr


def test_the_clock_of_a_rows_seconds_stops_while_kernels_are_compiled():
    fresh = numba.njit(lambda x: x + 1)
    started, started_working = time.perf_counter(), compiled.working_clock()
    assert fresh(1) == 2
    working, passed = compiled.working_clock() - started_working, time.perf_counter() - started
    assert 0 < working < passed - fresh.get_metadata(fresh.signatures[0])["timers"]["compiler_lock"] / 2
