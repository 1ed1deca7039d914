"""Code that cannot be followed ends as unchecked. Nothing of it runs, and nothing is written."""

import ast
import sys
from pathlib import Path

import pytest
from following import findings, reports, snippets
from measure import EXAMPLES, MODELS, PROGRAMS

from shapegrad._follow.state import MAX_STEPS, run

MISTAKE = "\nzeros((2, 3)) @ zeros((2, 3))"

# After each of these, the follower still goes on to the next statement.
PASSED_OVER = snippets(Path(__file__).with_name("passed_over.txt")) | {
    "a tuple that nests": "x = (1,)\n"
    + "x = (x, x, x, x, x, x, x, x)\n" * 30
    + "{x: x == x}; np.array(x)",
    "many conditions": "import os\nx = zeros((1,))\n"
    + "if os.getpid(): x = sg.concat([x, x, zeros((1,))])\n" * 40,
}
ENDLESS = {
    "a loop without an exit": "x = zeros((1,))\nwhile True:\n    x = x.unsqueeze(0).sum(0) + 1",
    "a counter without an end": "import itertools\nfor i in itertools.count():\n    zeros((i,))",
    "a layer of many layers": "nn.LSTM(2, 2, 10**9)",
}


@pytest.fixture(autouse=True)
def _as_deep_as_the_command():
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(2**14)
    yield
    sys.setrecursionlimit(before)


@pytest.mark.parametrize("name", PASSED_OVER)
def test_it_is_passed_over(name):
    source = PASSED_OVER[name] + MISTAKE
    assert list(findings(source)) == [source.count("\n") + 1]
    assert run.steps < MAX_STEPS // 5


@pytest.mark.parametrize("name", ENDLESS)
def test_it_ends(name):
    assert findings(ENDLESS[name]) == {}


def test_nothing_runs(tmp_path, capsys):
    target = repr(str(tmp_path / "written"))
    source = f"""
        import os, pathlib, subprocess
        open({target}, "w").write("a"); pathlib.Path({target}).touch(); os.mkdir({target})
        subprocess.run(["touch", {target}]); __import__("os").mkdir({target})
        np.save({target}, np.zeros(1)); np.zeros(1).tofile({target})
        sg.save({target}, nn.Linear(1, 1)); sg.save_tensors({target}, {{}})
        sg.export_onnx({target}, nn.Linear(1, 1), zeros((1, 1)), dynamic=[{{0: "batch"}}])
        sg.zeros.__globals__["np"].save({target}, 1)
        sg._io.tensors.save_tensors({target}, {{}})
        wrappers = [x for x in object.__subclasses__() if x.__name__ == "_wrap_close"]
        wrappers[0].__init__.__globals__["mkdir"]({target})
        class Loud:
            def __del__(self): print("deleted")
            def __init_subclass__(cls): print("subclassed")
            def __repr__(self): print("shown")
        class Louder(Loud): ...
        print(Louder(), nn.summary(nn.Linear(1, 1), zeros((1, 1)))); sg.set_num_threads(1); exit()
    """
    assert findings(source) == {}
    assert (list(tmp_path.iterdir()), capsys.readouterr().out) == ([], "")


@pytest.mark.parametrize(
    "path", EXAMPLES + MODELS + PROGRAMS, ids=lambda x: f"{x.parent.name}/{x.name}"
)
@pytest.mark.parametrize(
    "cuts", [slice(2), pytest.param(slice(2, None), marks=pytest.mark.slow)], ids=["early", "late"]
)
def test_a_program_that_is_cut_short_gives_no_alarm(path, cuts):
    lines = path.read_text().splitlines()
    for end in range(len(lines) // 2, len(lines), len(lines) // 8)[cuts]:
        source = "\n".join(lines[:end]).replace("from __future__ import annotations", "")
        try:
            ast.parse(source)
        except SyntaxError:
            continue
        assert findings(source) == {}, end


def test_its_work_grows_in_proportion_to_depth():
    source = EXAMPLES[6].read_text()
    assert "LAYERS: Final = 4" in source
    steps = []
    for layers in (4, 40):
        reports(source.replace("LAYERS: Final = 4", f"LAYERS: Final = {layers}"))
        steps.append(run.steps)
    assert 3 < steps[1] / steps[0] < 11


@pytest.mark.parametrize("decorator", ["sg.enable_grad()", "recording"])
def test_a_decorator_may_record_in_a_function_that_nothing_calls(decorator):
    source = f"""\
        recording, layer = sg.enable_grad(), nn.Linear(2, 2)
        @{decorator}
        def unused():
            layer(zeros((1, 2))).sum().backward()
            layer(zeros((1, 3)))
        def untraced():
            layer(zeros((1, 2))).sum().backward()
        """
    assert sorted(findings(source)) == [5, 7]
