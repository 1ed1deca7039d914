"""The time to import the library, and to check a model beside mypy alone."""

import compileall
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


def compile_library() -> None:
    """pip does this for an installed package, but not for a checkout."""
    compileall.compile_dir(Path(shapegrad.__file__).parent, quiet=1)


def seconds_of(*arguments: str, folder: Path | None = None) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def importing(options: Namespace) -> None:
    compile_library()
    times: dict[str, list[float]] = {statement: [] for statement in IMPORTS}
    for _ in range(options.rounds):
        for statement in IMPORTS:
            times[statement].append(seconds_of("-c", statement))
    ratios = {name: x / medians(times)["import numpy"] for name, x in medians(times).items()}
    rows = [[f"`{name}`", milliseconds(times[name]), f"{ratios[name]:.2f}"] for name in IMPORTS]
    show("Milliseconds for a new interpreter.", ["statement", "time", "ratio to NumPy"], rows)


def _check_times(source: str, rounds: int) -> dict[str, dict[str, list[float]]]:
    """By the state of the cache, and by checker."""
    times: dict[str, dict[str, list[float]]] = {"cold": {}, "after an edit": {}, "unchanged": {}}
    for _ in range(rounds):
        for name, command in CHECKERS.items():
            with tempfile.TemporaryDirectory() as folder:
                model, text = Path(folder, "model.py"), source
                for state in ("cold", *["after an edit", "unchanged"] * EDITS):
                    if state != "unchanged":
                        model.write_text(text := text + "\n")
                    seconds = seconds_of(
                        "-m", *command, "--strict", model.name, folder=model.parent
                    )
                    times[state].setdefault(name, []).append(seconds)
    return times


def checking(options: Namespace) -> None:
    compile_library()
    gpt = (EXAMPLES / "07_gpt.py").read_text()
    deep = {n: gpt.replace("LAYERS: Final = 4", f"LAYERS: Final = {n}") for n in (4, 40)}
    rows = []
    for layers, source in deep.items():
        for cache, samples in _check_times(source, min(options.rounds, 5)).items():
            ours, theirs = medians(samples).values()
            if layers == 4 or cache == "after an edit":
                times = map(milliseconds, samples.values())
                rows.append([str(layers), cache, *times, f"{ours / theirs:.2f}"])
    show("Milliseconds to check the GPT example.", ["layers", "cache", *CHECKERS, "ratio"], rows)
