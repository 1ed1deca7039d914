"""What `make demo` runs: wrong models are rejected, and a right one is checked and trained."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RIGHT = Path("examples/01_digits.py")
CHECK = ("-m", "shapegrad", "check")


def step(title: str, *arguments: str | Path, status: int = 0, folder: str | None = None) -> None:
    command = [str(argument) for argument in arguments]
    shown = command[1:] if command[0] == "-m" else ["python", *command]
    print(f"\n== {title}\n$ {' '.join(shown)}", flush=True)
    if subprocess.run([sys.executable, *command], cwd=folder, check=False).returncode != status:
        raise SystemExit(f"demo: expected that command to exit with status {status}")


def reject(title: str, name: str, folder: str) -> None:
    """The file is checked in a folder without this project's strict settings."""
    source = Path(shutil.copy(ROOT / "examples" / "wrong" / name, folder)).read_text()
    print(f"\n== {title}\n$ cat {name}\n{source}", end="")
    step("The checker rejects it, and runs none of it", *CHECK, name, status=1, folder=folder)


def main() -> None:
    os.chdir(ROOT)
    with tempfile.TemporaryDirectory() as folder:
        reject("A wrong model, with no annotations", "cnn.py", folder)
        reject("Annotations find what a square input would hide", "center.py", folder)
    step("It accepts a right model", *CHECK, RIGHT)
    step("The kernels in use", "-m", "shapegrad", "info")
    step("Training on the 8x8 digits", RIGHT)
    step("A head that the loss does not read gets no gradient", "examples/02_unused_head.py")


if __name__ == "__main__":
    main()
