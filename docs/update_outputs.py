"""Runs the task pages' examples on the sample tables, and pastes their real output into the pages.

python docs/update_outputs.py             every page that shows output
python docs/update_outputs.py audit.md    only this one

A `text` block shows some paragraphs of what the code block before it printed. To show another, paste it
roughly: each is replaced by the real paragraph that is most like it. A `sh` block is run only if it has such
output. A `yaml` block whose first line is a comment with a file's name is saved under that name.
"""

import io
import os
import re
import runpy
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from contextlib import chdir, redirect_stdout
from difflib import get_close_matches
from pathlib import Path
from types import ModuleType

DOCS = Path(__file__).resolve().parent
TASKS = "audit", "changes", "rules", "serving", "clicks", "lift", "study", "extending"
TASK_PAGES = [f"{task}.md" for task in TASKS]
WIDTH = 100  # of the terminal
FINISHED = 0, 3  # the exit statuses of a command that wrote its output
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def outputs(page: str) -> Iterator[tuple[re.Match[str], str]]:
    """Run `page` in the current folder. Yields each `text` block, and what should stand in it."""
    blocks, printed = list(BLOCK.finditer(page)), ""
    module = sys.modules["example"] = ModuleType("example")  # so that its classes can be pickled
    for block, following in zip(blocks, [*blocks[1:], None], strict=True):
        language, code = block.groups()
        if language == "python":
            with redirect_stdout(io.StringIO()) as stream:
                exec(code, vars(module))
            printed = "\n".join(textwrap.fill(line, WIDTH) for line in stream.getvalue().splitlines())
        elif language == "sh" and following and following[1] == "text":
            printed = run_in_shell(code)
        elif language == "yaml" and (name := re.match(r"# (\S+\.yaml)\n", code)):
            Path(name[1]).write_text(code, encoding="utf-8")
        elif language == "text":
            real = paragraphs(printed)
            shown = [get_close_matches(pasted, real, n=1, cutoff=0)[0] for pasted in paragraphs(code)]
            yield block, "\n\n".join(shown) + "\n"


def run_in_shell(commands: str) -> str:
    """What the last of `commands` prints. A command that fails raises an error."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "COLUMNS": str(WIDTH), "PYTHONUTF8": "1"}
    for command in commands.replace("\\\n", "").splitlines():
        done = subprocess.run(command, shell=True, env=environment, capture_output=True, encoding="utf-8")
        if done.returncode not in FINISHED:
            raise RuntimeError(f"{command}\n{done.stderr}")
    return done.stdout


def paragraphs(text: str) -> list[str]:
    """The parts of `text` between empty lines, without spaces at the ends of lines."""
    return re.sub(r" +$", "", text, flags=re.MULTILINE).strip("\n").split("\n\n")


def write_sample_tables(folder: Path) -> None:
    with redirect_stdout(io.StringIO()):
        runpy.run_path(str(DOCS.parent / "examples/movielens.py"))["write_tables"](folder)


def main() -> None:
    names, sys.argv[1:] = sys.argv[1:], []  # RecBole would read them as settings
    for name in names or TASK_PAGES:
        page = (DOCS / name).read_text(encoding="utf-8")
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            write_sample_tables(Path(folder))
            found = list(outputs(page))
        for block, real in reversed(found):
            page = page[: block.start(2)] + real + page[block.end(2) :]
        (DOCS / name).write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
