"""The time to import the library, and to check a model with the plugin and without."""

import compileall
import shutil
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path

from timing import medians, milliseconds, show

import shapegrad

EXAMPLES = Path(__file__).parent.parent / "examples"
EDITS = 5  # after each cold run. These runs are short, so they vary more.
IMPORTS = ["import shapegrad", "from shapegrad import Tensor, nn, optim", "import numpy"]
CHECKERS = {
    "shapegrad check": ["shapegrad", "check"],
    "mypy alone": ["mypy", "--allow-redefinition"],
}


def _compile_library() -> None:
    """pip does this for an installed package, but not for a checkout."""
    compileall.compile_dir(Path(shapegrad.__file__).parent, quiet=1)


def _seconds(*arguments: str, folder: Path | None = None) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def importing(options: Namespace) -> None:
    _compile_library()
    times: dict[str, list[float]] = {statement: [] for statement in IMPORTS}
    for _ in range(options.rounds):
        for statement in IMPORTS:
            times[statement].append(_seconds("-c", statement))
    ratios = {name: x / medians(times)["import numpy"] for name, x in medians(times).items()}
    rows = [[f"`{name}`", milliseconds(times[name]), f"{ratios[name]:.2f}"] for name in IMPORTS]
    show("Milliseconds for a new interpreter.", ["statement", "time", "ratio to NumPy"], rows)


def checking(options: Namespace) -> None:
    _compile_library()
    rows = []
    for example in ("05_attention.py", "07_gpt.py"):
        times: dict[str, dict[str, list[float]]] = {"cold": {}, "after an edit": {}}
        for _ in range(min(options.rounds, 5)):
            for name, command in CHECKERS.items():
                with tempfile.TemporaryDirectory() as folder:
                    model = Path(shutil.copy(EXAMPLES / example, Path(folder, "model.py")))
                    for state in (times["cold"], *[times["after an edit"]] * EDITS):
                        arguments = "-m", *command, "--strict", model.name
                        state.setdefault(name, []).append(_seconds(*arguments, folder=model.parent))
                        model.write_text(model.read_text() + "\n")
        for cache, samples in times.items():
            ours, theirs = medians(samples).values()
            rows.append(
                [example, cache, *map(milliseconds, samples.values()), f"{ours / theirs:.2f}"]
            )
    show("Milliseconds to check an example.", ["file", "cache", *CHECKERS, "ratio"], rows)
