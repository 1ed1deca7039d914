"""Code that cannot be followed ends as unchecked. Nothing of it runs, and nothing is written."""

import ast
import sys

import pytest
from following import findings, reports
from measure import EXAMPLES, MODELS, PROGRAMS

from shapegrad._follow.state import MAX_STEPS, run

MISTAKE = "\nzeros((2, 3)) @ zeros((2, 3))"

# After each of these, the follower still goes on to the next statement.
PASSED_OVER = {
    "a long loop": "x = zeros((2,))\nfor i in range(10**15):\n    x = x + i",
    "nested loops": "for a in range(999):\n for b in range(999):\n  for c in range(999):\n   zeros((a, b, c)).sum()",
    "an unknown loop": "import os\nx = zeros((1,))\nwhile os.getpid():\n    x = sg.concat([x, x])",
    "endless recursion": "def f(x):\n    return f(x.unsqueeze(0))\nf(zeros((1,)))",
    "branching recursion": "def f(n):\n    return 1 if n < 2 else f(n - 1) + f(n - 2)\nzeros((f(55),))",
    "mutual recursion": "def f(): return [g(), g()]\ndef g(): return [f(), f()]\nf()",
    "an endless generator": "def f():\n    while True:\n        yield zeros((1,))\nnext(f()) + 1",
    "huge numbers": "n = 10**10**10\nzeros((n, 1 << 10**12)); pow(9, 9**9); round(1, -10**9)",
    "huge tensors": "nn.Linear(10**6, 10**6)(zeros((10**5, 10**6))).pad(10**5, 'edge').split(10**5)",
    "huge arrays": "sg.tensor(np.zeros((10**5, 10**5))).tolist(); np.arange(10**12); np.eye(10**6)",
    "huge lists": "sg.stack([zeros((1,))] * 10**12); list(range(10**12)); sum(range(10**12))",
    "huge text": "'a' * 10**12; '%9999999999d' % 1; '{:9999999999}'.format(1); f'{1:9999999999}'",
    "text that doubles": "s = 'ab'\nfor _ in range(99):\n    s = s.replace('a', s) + s.join([s, s])",
    "a list that doubles": "x = [1]\nfor _ in range(99):\n    x += x\n    x = [*x, x]",
    "a tuple that nests": "x = (1,)\n" + "x = (x, x, x, x, x, x, x, x)\n" * 30 + "{x: x == x}; np.array(x)",
    "many layers": "nn.Sequential(*[nn.Linear(2, 2) for _ in range(10**9)])(zeros((1, 2)))",
    "a long sequence": "nn.LSTM(2, 2)(zeros((1, 10**8, 2)).trace())[0].sum().backward()",
    "a list that holds itself": "import copy\nx = []\nx.append(x)\nx == x; np.array(x); sg.tensor(x)",
    "a module that holds itself": "import copy\nclass M(nn.Module): ...\nm = M()\nm.m = m\ncopy.deepcopy(m).eval()",
    "exec": "n = 3\nexec('n = 4')\nnn.Linear(4, 1)(zeros((1, n)))",
    "globals": "n = 3\nglobals()['n'] = 4\nnn.Linear(4, 1)(zeros((1, n)))",
    "missing imports": "import absent\nfrom .gone import a\nfrom lost import *\nb(a(absent.c(zeros((1,))))) @ zeros((7,))",
    "undefined names": "class Net(Missing):\n    def __call__(self, x):\n        return self.fc(y)\nNet(1)(x)",
    "unfinished bodies": "def f(x): ...\ndef g(x):\n    pass\nf(); f(1, 2); g(f(1)).relu()",
    "coroutines": "async def f(x):\n    async with x as y:\n        return await y\nf(zeros((1,)))",
    "a metaclass": "class Meta(type): ...\nclass A(nn.Module, metaclass=Meta): ...\nA(1)(2); type('B', (), {})()",
    "many conditions": "import os\nx = zeros((1,))\n" + "if os.getpid(): x = sg.concat([x, x, zeros((1,))])\n" * 40,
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
        sg.zeros.__globals__["np"].save({target}, 1); sg._io.checkpoints.save_tensors({target}, {{}})
        [x for x in object.__subclasses__() if x.__name__ == "_wrap_close"][0].__init__.__globals__["mkdir"]({target})
        class Loud:
            def __del__(self): print("deleted")
            def __init_subclass__(cls): print("subclassed")
            def __repr__(self): print("shown")
        class Louder(Loud): ...
        print(Louder(), nn.summary(nn.Linear(1, 1), zeros((1, 1)))); sg.set_num_threads(1); exit()
    """
    assert findings(source) == {}
    assert (list(tmp_path.iterdir()), capsys.readouterr().out) == ([], "")


@pytest.mark.parametrize("path", EXAMPLES + MODELS + PROGRAMS, ids=lambda x: f"{x.parent.name}/{x.name}")
def test_a_program_that_is_cut_short_gives_no_alarm(path):
    lines = path.read_text().splitlines()
    for end in range(len(lines) // 2, len(lines), len(lines) // 8):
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
