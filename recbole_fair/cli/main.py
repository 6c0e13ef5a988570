"""The entry point. It picks the command, and turns a user's mistake into a message and exit status 2."""

import atexit
import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from importlib import import_module
from importlib.abc import MetaPathFinder
from pathlib import Path
from typing import Any

from recbole_fair.errors import InputError
from recbole_fair.pipeline.console import LenientStream, plain_console

MISSED = 3  # the exit status when a target, rule or budget that the user gave is not met

# Each command's module and function. A module is imported only when it is used, so that no command waits
# for another's libraries.
COMMANDS = {
    "audit": ("audit_and_compare", "audit"),
    "compare": ("audit_and_compare", "compare"),
    "rerank": ("rerank", "main"),
    "report": ("report", "main"),
    "convert": ("convert", "main"),
    "compile": ("compile", "main"),
}
_MANY_OBJECTS = 30_000
_WITHOUT_PANDAS = ("audit_and_compare", "rerank", "report")  # the modules that make no DataFrame


def main(argv: Sequence[str] | None = None) -> int:
    """Run `recbole-fair` with the arguments `argv`, by default the process's, and return its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    module, function = "run", "main"
    if arguments and arguments[0] in COMMANDS:
        module, function = COMMANDS[arguments.pop(0)]
    with _lenient_output():
        try:
            with garbage_collection_paused():
                command = getattr(import_module(f"recbole_fair.cli.{module}"), function)
                if _is_our_process() and module in _WITHOUT_PANDAS and not {"-h", "--help"} & set(arguments):
                    _keep_arrow_from_loading_pandas()
            return command(arguments) or 0
        except InputError as error:
            status, message = 2, str(error)
        except MemoryError:
            status, message = 2, "the input does not fit in memory. Use a sample of the users."
        except OSError as error:
            status, message = 1, f"{error}. What was stored earlier is whole."
        except KeyboardInterrupt:
            status = 130
            message = "interrupted. What was stored is whole, and the same command goes on from there."
        print(f"recbole-fair: {message}", file=sys.stderr)
        return status


def _is_our_process() -> bool:
    """Whether the program is our command, and not a user's script that calls `main`."""
    program = Path(sys.argv[0])
    return program.stem == "recbole-fair" or program.parent == Path(__file__).parents[1]


def _keep_arrow_from_loading_pandas() -> None:
    """Arrow imports pandas only to ask whether its first array is one of pandas', which takes 0.3 seconds.

    If that import fails, it does not ask again. This lasts, so it is only for a process of our own.
    """
    import pyarrow

    class NoPandas(MetaPathFinder):
        def find_spec(self, name: str, *_: Any) -> None:
            if name == "pandas":
                raise ModuleNotFoundError(name)

    sys.meta_path.insert(0, NoPandas())
    pyarrow.array([])
    del sys.meta_path[0]


@contextmanager
def _lenient_output() -> Iterator[None]:
    """Keeps any `print`, ours or a model's, from failing on a closed pipe or on a character."""
    plain_console()  # this makes stdout replace the characters that its encoding lacks
    with ExitStack() as stack:
        for stream, redirect in (sys.stdout, redirect_stdout), (sys.stderr, redirect_stderr):
            if stream is not None:
                lenient: Any = LenientStream(stream)
                stack.enter_context(redirect(lenient))
                stack.callback(lenient.flush)
        yield


@contextmanager
def garbage_collection_paused() -> Iterator[None]:
    """Collecting garbage takes a fifth of a short run while libraries are imported, and a quarter at exit."""
    atexit.register(gc.freeze)
    gc.disable()
    try:
        yield
    finally:
        if gc.get_count()[0] > _MANY_OBJECTS:  # mark them as old, or the next collection walks them all
            gc.freeze()
            gc.unfreeze()
        gc.enable()
