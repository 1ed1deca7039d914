"""`shapegrad check` on plain code: what it prints, and how users steer it."""

import functools
import json
import os
import re
import subprocess
import sys
import textwrap

import pytest
from following import PRELUDE
from mypy_caches import CHECK

NET = """
class Net(nn.Module):
    def __init__(self, hidden):
        self.fc = nn.Linear(hidden, 2)
    def __call__(self, x):
        return self.fc(x)
"""


@pytest.fixture
def check(tmp_path, mypy_caches):
    """Writes each file after the prelude, and runs the command. Gives its status and its lines."""
    cache_for = functools.cache(lambda *flags: mypy_caches.copy(*CHECK, *flags))

    def check(*arguments, **files):
        # These flags make mypy check every library again, so they have caches of their own.
        flags = [x for x in arguments if x in ("--check-untyped-defs", "--warn-unused-ignores")]
        cache = {"MYPY_CACHE_DIR": str(cache_for(*flags))}
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(PRELUDE + textwrap.dedent(text).lstrip("\n"))
        result = subprocess.run(
            [sys.executable, "-m", "shapegrad", "check", *arguments],
            cwd=tmp_path,
            env=os.environ | cache,
            capture_output=True,
            encoding="utf-8",
        )
        return result.returncode, (result.stdout + result.stderr).splitlines()

    return check


def places(lines):
    return sorted(line.split(": error: ")[0] for line in lines if ": error: " in line)


def test_an_error_leads_to_its_causes_and_goes_when_an_imported_file_is_mended(check):
    main = "from net import Net\nx = zeros((5, 3))\nNet(4)(x)"
    for _ in range(2):  # the second answer comes from the cache
        assert check("main.py", net=NET, main=main) == (
            1,
            [
                "net.py:6: error: Linear: expected 4 input features, got 3: "
                "(5, 3) into Linear(4, 2)  [shape]",
                "net.py:4: note: the Linear is made here",
                "main.py:3: note: the (5, 3) f32 tensor comes from here",
                "main.py:4: note: called from here",
                "Found 1 error in 1 file (checked 1 source file)",
                "shapes: 2 of 2 operations checked",
            ],
        )
    assert check("main.py", net=NET.replace("(hidden, 2)", "(hidden - 1, 2)"))[0] == 0


def test_where_errors_stand_in_a_project(check):
    _, lines = check(
        ".",
        "--warn-unused-ignores",
        both_find_it="zeros((2, 3)) @ zeros((2, 3))",
        met_twice="def f(x):\n    return x @ x\nfor n in (3, 4):\n    f(zeros((2, n)))",
        ignored="def f(x):\n    return x @ x  # type: ignore[shape]\nf(zeros((2, 3)))",
        ignored_call="def f(x):\n    return x @ x\nf(zeros((2, 3)))  # type: ignore",
        other_code="def f(x):\n    return x @ x  # type: ignore[misc]\nf(zeros((2, 3)))",
        file_off="# mypy: disable-error-code=shape\ndef f(x): return x @ x\nf(zeros((2, 3)))",
        never_made="""
            class Net(nn.Module):
                def __init__(self, width, depth=2):
                    self.a, self.b = nn.Linear(width, 2 * width), nn.Linear(width, 1)
                def __call__(self, x):
                    return self.b(self.a(x))
        """,
        test_marks="""
            import pytest
            @pytest.mark.parametrize("n", [3, 4])
            def test_sizes(n):
                zeros((2, n)) @ zeros((3, 1))
            @pytest.mark.xfail
            def test_known():
                zeros((2, 3)) @ zeros((2, 3))
            def test_patched(monkeypatch):
                zeros((2, 3)) @ zeros((2, 3))
            def test_refused():
                with pytest.raises(sg.ShapeError):
                    zeros((2, 3)) @ zeros((2, 3))
        """,
        optional_label="""
            class Net(nn.Module):
                def __call__(self, x, config, label=None):
                    return nn.cross_entropy(x * config["scale"], label)
        """,
        conftest="import pytest\n@pytest.fixture\ndef batch(): return zeros((2, 3))",
        test_shared_fixture="def test_it(batch):\n    batch @ batch",
        misspelt="def f(model: nn.Module):\n    return nn.Dense(model.width)",
        forward="class Net(nn.Module):\n    def forward(self, x): ...\nNet()(zeros(()))",
        axis_order="""
            def merge(x):
                b, h, t, d = x.shape
                return x.reshape((b, t, h * d))
            merge(zeros((2, 3, 5, 7)))
        """,
    )
    assert set(places(lines)) == {
        "axis_order.py:4",
        "both_find_it.py:2",
        "forward.py:3",
        "met_twice.py:3",
        "misspelt.py:3",
        "never_made.py:6",
        "other_code.py:3",
        "test_marks.py:5",
        "test_shared_fixture.py:3",
    }, lines
    assert len([x for x in lines if x.endswith(("[shape]", "[axis-order]"))]) == 8


def test_it_asks_for_annotations_only_when_strict(check):
    main = """
        import absent_package
        losses = []
        config = {"width": 4, "lr": 0.1, "name": "a"}
        nn.Linear(config["width"], 2)(zeros((1, 4)))
        def loss_of(model: nn.Module): return model.loss
        def half(n: int | None, dtype: sg.DType = sg.f32): return zeros((n // 2,), dtype)
        def scaled(x, by: float = None): return x
    """
    status, lines = check("main.py", main=main)
    assert (status, lines[0]) == (
        0,
        "main.py:2: note: absent_package is not found, so what comes from it is not checked",
    )
    strict = places(check("--check-untyped-defs", "main.py")[1])
    assert set(strict) >= {"main.py:2", "main.py:3", "main.py:6", "main.py:7", "main.py:8"}


SCRIPT = """
    x = zeros((2, 3, 8, 8))
    features = [x]
    for width in (4, 5):
        x = nn.Conv2d(x.shape[1], width, 3, 2, 1)(x)
        features.append(x)
    nn.Conv2d(5, 1, 1)(features[-1])
    batch = {"x": zeros((2, 3))}
    batch["y"] = zeros((2,), sg.i64)
    nn.cross_entropy(batch["x"], batch["y"])

    class Net(nn.Module):
        def __init__(self, mode: str = "mean") -> None:
            self.head, self.cache, self.mode = nn.Linear(3, 10), None, mode
        def __call__(self, x: Tensor, y: Tensor) -> Tensor:
            self.cache = self.head(x)
            return nn.mse_loss(self.cache.detach(), y, reduction=self.mode)

    net = Net()
    net.head, net.name = nn.Linear(3, 2), "small"
    net.head(batch["x"]) @ zeros((2, 1))
    net(batch["x"], zeros((2, 2)))
"""


def test_mypys_guesses_yield_to_what_was_followed(check):
    exec(PRELUDE + textwrap.dedent(SCRIPT), {})
    assert len(places(check("--check-untyped-defs", "main.py", main=SCRIPT)[1])) > 4
    assert places(check("main.py")[1]) == []
    kept = {
        "a": "count: int = 'many'",
        "b": "def f(x: Tensor): return x.view(3)",
        "c": "best = None; best.item()",
        "d": "zeros((2,)).sum(dim=0)",
        "g": "import math; math.exp(zeros((2,)))",
        "e": "def f(x: Tensor[tuple[int]]) -> None: ...\nf(zeros((2, 3)))",
        "f": "from e import f; f(zeros((2, 3)))",
    }
    found = places(check(*(f"{name}.py" for name in kept), **kept)[1])
    assert {place[0] for place in found} == set(kept)


def test_it_can_require_shapes(check):
    main = """
        def run(path):
            x = sg.tensor(np.load(path))
            return x.relu().sum()
        run("data.npy")
    """
    status, lines = check("main.py", main=main)
    checked, operations = map(int, re.findall(r"\d+", lines[-1]))
    assert (status, checked < operations) == (0, True)
    status, lines = check("--require-shapes", "main.py")
    assert (status, places(lines)) == (1, ["main.py:3"])
    assert "shapes are lost here, since numpy.load() is not followed" in lines[0]
    stated = main.replace("np.load(path)", "np.load(path), (8, 3), sg.f32")
    assert check("--require-shapes", "main.py", main=stated)[0] == 0


def test_it_says_what_an_operation_needs_of_a_stated_size(check):
    main = """
        x, w = sg.randn((35, 12)), sg.rand((35, 2))
        rows, slots = (w > 0.1).nonzero()
        n = len(rows)
        x[rows] * w[rows, slots].realize((n,))[:, None]
        x[rows] * w[rows, slots]
        data = np.load("data.npy")
        sg.tensor(data, (len(data), 12), sg.f32) + x
    """
    assert check("main.py", main=main)[0] == 0
    status, lines = check("--require-shapes", "main.py")
    assert (status, places(lines)) == (1, ["main.py:6", "main.py:8"])
    assert "this runs only if n is 12 or 1" in lines[0]
    stated = main.replace("slots]\n", "slots].realize((12,))\n")
    stated = stated.replace("sg.f32)", "sg.f32).realize((35, 12))")
    assert check("--require-shapes", "main.py", main=stated)[0] == 0


def test_it_lists_the_shapes_of_plain_code(check):
    main = "def f(x):\n    y = x.T\n    return y\nf(zeros((2, 3)))\nf(zeros((4, 3)).trace())"
    assert check("--shapes", "main.py", main=main)[1][0] == (
        "main.py:3: y: (3, 2) f32 Cpu NoneTape | (3, 4) f32 Cpu OwnedTape"
    )


def test_the_other_forms_of_output_have_its_errors(check, tmp_path):
    main = "def f(x):\n    return x @ x\nf(zeros((2, 3)))"
    status, lines = check("--output=json", "--junit-xml=report.xml", "main.py", main=main)
    error = json.loads(lines[0])
    assert (status, error["line"], error["column"], error["code"]) == (1, 3, 11, "shape")
    assert "inner dimensions differ" in (tmp_path / "report.xml").read_text()
    assert check("--pretty", "-m", "main")[1][1:3] == ["        return x @ x", " " * 15 + "^~~~~"]


def test_it_imports_nothing_of_the_users_and_writes_only_its_cache(check, tmp_path):
    loud = f"open({str(tmp_path / 'ran')!r}, 'w')"
    (tmp_path / "cupy.py").write_text(loud)
    (tmp_path / "safetensors.py").write_text(loud)
    main = f"import helper\n{loud}\nzeros((2,), device=sg.Cuda()).relu()"
    assert check("main.py", main=main, helper=loud)[0] == 0
    assert {x.stem for x in tmp_path.iterdir()} == {"cupy", "safetensors", "main", "helper"}


def notebook(path, *cells):
    code = [{"cell_type": "code", "source": x.splitlines(keepends=True)} for x in cells]
    text = {"cell_type": "markdown", "source": "# A title"}
    path.write_text(json.dumps({"cells": [text, *code], "nbformat": 4}))


def test_a_notebook_is_checked_cell_by_cell(check, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "net.py").write_text(PRELUDE + NET)
    notebook(
        tmp_path / "work" / "first try.ipynb",
        f"%matplotlib inline\n!pip install tqdm\n{PRELUDE}from net import Net\nzeros?",
        "%%bash\nls | wc",
        "def f(x):\n    return x",
        "files = !ls\ndef f(x, y):\n    return x @ y\ndisplay(Net(3)(zeros((1, 3))))",
        "%%time\nf(zeros((2, 3)), zeros((2, 3)))",
        "def unfinished(:",
    )
    for target in ("work/first try.ipynb", "work"):
        status, lines = check(target)
        assert (status, places(lines)) == (1, ["work/first try.ipynb:cell 5:3"]), lines
        assert "work/first try.ipynb:cell 6:2: note: called from here" in lines
        assert any("cell 7:1: note: this cell is not valid Python" in x for x in lines)
    error = json.loads(check("--output=json", "work/first try.ipynb")[1][0])
    assert (error["file"], error["cell"], error["line"]) == ("work/first try.ipynb", 5, 3)


def test_a_notebook_that_cannot_be_read_is_named(check, tmp_path):
    (tmp_path / "cut.ipynb").write_text('{"cells": [')
    status, (line,) = check("cut.ipynb")
    assert (status, "cut.ipynb is not a notebook" in line) == (2, True)
    assert check("absent.ipynb") == (
        2,
        ["shapegrad check: cannot read absent.ipynb: No such file or directory"],
    )


def test_usual_ways_with_gradients_pass_and_a_lost_one_names_no_other_file(check):
    _, lines = check(
        "main.py",
        main="""
        m, xs = nn.Linear(3, 2), sg.ones((6, 3))
        grads = sg.vmap(sg.grad(lambda m, x: m(x).sum()), in_axes=(None, 0))(m, xs)
        grads[m.weight] = grads[m.weight].mean(0)
        m.weight.assign(m.weight - 0.1 * grads[m.weight])
        several = [m(xs.trace()).sum().backward(wrt=m) for _ in range(2)]
        sg.optim.SGD(m).step(sum(several) / 2)
        sg.jvp(lambda m, x, n: m(x) * n, (m, xs, 2), (None, xs, None))
        m(xs).sum().trace()
        """,
    )
    (error,) = (line for line in lines if ": error:" in line)
    assert "gradient would be lost" in error
    assert re.findall(r"\w+\.py", error) == ["main.py"]


def test_pytorchs_spellings_get_one_error_each_with_advice(check):
    main = """
        x = zeros((3, 4))
        x.sum(dim=1)
        x.to(sg.f64)
        x.sum(dim=1)  # type: ignore[call-overload]
        def f(x):
            return x.view(-1).relu()
        f(x)
        def g(x):
            return x.sum(0, keepdims=True).relu() * int("many")
        g(x)
        x.max(1)[0]
    """
    for _ in range(2):  # the second answer comes from the cache
        _, lines = check("--require-shapes", "main.py", main=main)
        text = "\n".join(lines)
        assert places(lines) == ["main.py:10", "main.py:3", "main.py:4", "main.py:7"], text
        for advice in (
            "write axis=",
            "astype(sg.f64)",
            "x.reshape(shape)",
            "raises ValueError: run",
        ):
            assert text.count(advice) == 1, text
        assert "main.py:12: note: [0] indexes the first axis" in text
        assert "realize" not in text


def test_no_shape_is_worked_out_from_a_call_with_an_argument_left_over(check):
    main = """
        x = zeros((2, 3, 4))
        x.reshape(2, -1)
        x.flatten(start_dim=1) @ zeros((12, 2))
        sg.concat([x, zeros((2, 5, 4))], dim=1)
        nn.Conv2d(3, 4, 3, pad=1)(zeros((1, 3, 2, 2)))
    """
    _, lines = check("main.py", main=main)
    errors = [line for line in lines if ": error: " in line]
    assert places(errors) == [f"main.py:{n}" for n in (3, 4, 5, 6)], lines
    assert all(line.endswith("[call-arg]") for line in errors), lines
    assert "pass the shape as one tuple, (2, -1)" in "\n".join(lines)
