"""What `make demo` runs: a wrong model is rejected, and the right one is checked and trained."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RIGHT, WRONG = Path("examples/01_digits.py"), Path("build/wrong_digits.py")
RIGHT_LAYER, WRONG_LAYER = "nn.Linear(128, 10)", "nn.Linear(120, 10)"


def step(title: str, *arguments: str | Path, status: int = 0) -> None:
    command = [str(argument) for argument in arguments]
    shown = command[1:] if command[0] == "-m" else ["python", *command]
    print(f"\n== {title}\n$ {' '.join(shown)}", flush=True)
    if subprocess.run([sys.executable, *command], check=False).returncode != status:
        raise SystemExit(f"demo: expected that command to exit with status {status}")


def main() -> None:
    os.chdir(ROOT)
    WRONG.parent.mkdir(exist_ok=True)
    WRONG.write_text(RIGHT.read_text().replace(RIGHT_LAYER, WRONG_LAYER))

    check = ("-m", "shapegrad", "check")
    step(f"The checker rejects a model with {WRONG_LAYER}", *check, "--pretty", WRONG, status=1)
    step(f"It accepts the model with {RIGHT_LAYER}", *check, RIGHT)
    step("The kernels in use", "-m", "shapegrad", "info")
    step("Training on the 8x8 digits", RIGHT)
    step("A head that the loss does not read gets no gradient", "examples/02_unused_head.py")


if __name__ == "__main__":
    main()
