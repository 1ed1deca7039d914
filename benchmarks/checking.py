"""Times mypy on a file with the plugin and without. See docs/performance.md."""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ATTENTION = Path(__file__).parent.parent / "examples" / "05_attention.py"
COMMANDS = {
    "shapegrad check": ["shapegrad", "check"],
    "mypy alone": ["mypy", "--allow-redefinition"],
}


def seconds(command: list[str], folder: Path) -> float:
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", *command, "--strict", "model.py"],
        cwd=folder,
        check=True,
        stdout=subprocess.DEVNULL,
    )
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=ATTENTION)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()

    times: dict[str, dict[str, list[float]]] = {"cold": {}, "after an edit": {}}
    for _ in range(options.rounds):
        for name, command in COMMANDS.items():
            with tempfile.TemporaryDirectory() as folder:
                model = Path(shutil.copy(options.file, Path(folder, "model.py")))
                for state in times.values():
                    state.setdefault(name, []).append(seconds(command, model.parent))
                    model.write_text(model.read_text() + "\n")

    print(f"\nSeconds for {options.file.name}: the median of {options.rounds} (fastest-slowest).\n")
    print(f"{'cache':<15}{''.join(f'{name:<20}' for name in COMMANDS)}ratio")
    for state, samples in times.items():
        ours, theirs = map(statistics.median, samples.values())
        cells = [
            f"{statistics.median(x):.2f} ({min(x):.2f}-{max(x):.2f})" for x in samples.values()
        ]
        print(f"{state:<15}{''.join(f'{cell:<20}' for cell in cells)}{ours / theirs:.2f}")


if __name__ == "__main__":
    main()
