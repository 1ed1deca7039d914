"""How many wrong programs the checker catches, and how many right ones it rejects.

Each mutant is really run, to learn whether it raises. Run this file for the table.
"""

import argparse
import json
import os
import random
import re
import runpy
import signal
import subprocess
import sys
import tempfile
import unittest.mock
from collections import Counter
from pathlib import Path

from mutants import mutants, stripped

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
EXAMPLES = sorted(ROOT.glob("examples/[0-9]*.py"))
MODELS = sorted(ROOT.glob("tests/checker/models/*.py"))
PROGRAMS = sorted(HERE.glob("programs/*/main.py"))
# These read every size from a file, which only their annotations can name.
CONFIGURED = "16_llama_lora", "17_text_classifier"
SECONDS = 20  # after which a mutant is taken never to end, and is left out
CONTRADICTION = "it runs, but its annotations do not hold"

sys.path.append(str(HERE.parent))  # for the tests' helpers, when this file is run by itself


def sources(group):
    """By the name of each program: its files, of which `main.py` is the one to run."""
    if group == "plain":
        return {
            x.parent.name: {
                str(y.relative_to(x.parent)): y.read_text() for y in sorted(x.parent.rglob("*.py"))
            }
            for x in PROGRAMS
        }
    if group == "annotated":
        return {x.stem: {"main.py": x.read_text()} for x in EXAMPLES + MODELS}
    chosen = (x for x in EXAMPLES + MODELS if (x.stem in CONFIGURED) == (group == "configured"))
    return {x.stem: {"main.py": stripped(x.read_text())} for x in chosen}


def write_inputs(folder):
    """Small files for the examples that read some. Returns the arguments of each example."""
    import numpy as np
    import tiny_models

    from examples import idx

    for part in ("train", "t10k"):
        (folder / f"{part}-images-idx3").write_bytes(idx(np.ones((70, 28, 28))))
        (folder / f"{part}-labels-idx1").write_bytes(idx(np.arange(70) % 10))
    (folder / "text").write_text("the quick brown fox jumps over the lazy dog\n" * 60)
    sizes = {"vocab_size": 50, "n_positions": 7, "n_embd": 12, "n_head": 2, "n_layer": 2}
    (folder / "config.json").write_text(json.dumps(sizes))
    words = {"type": "WordLevel", "vocab": {f"w{i}": i for i in range(50)}, "unk_token": "w0"}
    tokenizer = {"model": words, "pre_tokenizer": {"type": "Whitespace"}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "reviews.csv").write_text(tiny_models.reviews(30))
    llama, bert = tiny_models.llama(folder / "llama", tied=False), tiny_models.bert(folder / "bert")
    return {
        "06_cnn": [folder],
        "07_gpt": [folder / "text"],
        "08_gpt2": ["w1 w2 w3", "--model", folder],
        "09_resnet": ["--weights=none", "--epochs=1", "--images=10"],
        "16_llama_lora": [folder / "text", "--model", llama, "--length=7"],
        "17_text_classifier": [folder / "reviews.csv", "--model", bert, "--epochs=1"],
    }


def shorten_examples():
    """Training takes two steps, and no weights are read or pictures drawn."""
    import matplotlib.figure
    import sklearn.datasets  # noqa: F401, so that each run need not import it
    import tqdm

    import shapegrad as sg

    class Short(list):
        def set_postfix(self, **facts): ...

    tqdm.trange = lambda *args, **settings: Short(range(*args)[:2])
    matplotlib.figure.Figure = unittest.mock.Mock()
    sg.load_tensors = lambda path: {}
    sg.nn.Module.load_state_dict = lambda *args, **kwargs: None


def outcome(folder, arguments):
    """Runs a program in a process of its own: "", or its error, or None if it does not end."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        signal.alarm(SECONDS)
        os.chdir(folder)
        sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
        sys.argv[1:], sys.path[:1] = map(str, arguments), [str(folder)]
        error = ""
        try:
            runpy.run_path("main.py", run_name="__main__")
        except BaseException as raised:
            # After two steps of training, an example's own test of its accuracy fails.
            is_about_values = (
                isinstance(raised, AssertionError | SystemExit) and folder.name[0] == "e"
            )
            # An example that loads weights ends with the message of a load that does not fit.
            is_about_values &= type(raised.__context__).__name__ != "CheckpointError"
            error = "" if is_about_values else f"{type(raised).__name__}: {raised}"[:200]
        os.write(writing, error.encode())
        os._exit(0)
    os.close(writing)
    with open(reading, encoding="utf-8", errors="replace") as pipe:
        error = pipe.read()
    return None if os.waitpid(child, 0)[1] else error


def errors(folder):
    """By the name of each package in the folder, what the command says of it."""
    from checkers import WITHOUT_TORCH

    command = [sys.executable, "-m", "shapegrad", "check", "--disable-error-code=axis-order"]
    flags = ["--ignore-missing-imports", "--follow-imports=silent", "--explicit-package-bases"]
    (folder / "mypy.ini").write_text(WITHOUT_TORCH)
    mains = [str(x.relative_to(folder)) for x in folder.glob("*/main.py")]
    result = subprocess.run([*command, *flags, *mains], cwd=folder, capture_output=True, text=True)
    assert result.returncode in (0, 1), result.stdout[-2000:] + result.stderr[-2000:]
    assert not result.stderr, result.stderr[-2000:]
    found = {}
    for name, message in re.findall(r"(?m)^(\w+)/([\w/]+\.py:\d+: error: .*)", result.stdout):
        found.setdefault(name, []).append(message)
    return found


def contradicting(folder, rejected):
    """Those of these programs that pass once their annotations are taken away."""
    for own in rejected:
        twin = folder / "twins" / own / "main.py"
        twin.parent.mkdir(parents=True)
        twin.write_text(stripped((folder / own / "main.py").read_text()))
    return set(rejected) - set(errors(folder / "twins")) if rejected else set()


def measure(group, names=(), sample=None):
    """For each program: what was changed, what it raises, and what the checker says."""
    rows = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        arguments = write_inputs(folder)
        for name, files in sources(group).items():
            if names and name not in names:
                continue
            changes = [
                (f"{file}:{x}", {file: text}) for file in files for x, text in mutants(files[file])
            ]
            chosen = random.Random(0).sample(changes, min(sample or len(changes), len(changes)))
            for change, changed in [("", {}), *chosen]:
                own = folder / f"{'e' if name[0].isdigit() else 'p'}{len(rows)}"
                for file, text in (files | changed).items():
                    (own / file).parent.mkdir(parents=True, exist_ok=True)
                    (own / file).write_text(text)
                rows.append((own.name, name, change, outcome(own, arguments.get(name, []))))
        found = errors(folder)
        rejected = [own for own, *_, error in rows if error == "" and own in found]
        disagreeing = contradicting(folder, rejected) if group == "annotated" else []
    return [
        (name, change, CONTRADICTION if own in disagreeing else error, found.get(own, []))
        for own, name, change, error in rows
        if error is not None
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", choices=["plain", "stripped", "configured", "annotated"])
    parser.add_argument("names", nargs="*", help="of programs; by default, all")
    parser.add_argument("--sample", type=int, help="this many mutants of each, in place of all")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()

    import shapegrad as sg

    sg.set_num_threads(1)
    if options.group != "plain":
        shorten_examples()
    rows = measure(options.group, options.names, options.sample)
    if options.json:
        return print(json.dumps(rows))
    for name, change, error, found in rows:
        if bool(error) != bool(found):
            print("missed" if error else "rejected", name, change, error or found[0])
    print(sum(row[2] == CONTRADICTION for row in rows), "are rejected for their annotations")
    counts = Counter((bool(x[2]), bool(x[3])) for x in rows if x[1] and x[2] != CONTRADICTION)
    print(f"caught {counts[True, True]} of {counts[True, True] + counts[True, False]} that raise")
    print(
        f"rejected {counts[False, True]} of {counts[False, True] + counts[False, False]} that run"
    )


if __name__ == "__main__":
    main()
