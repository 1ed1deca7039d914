"""Builds and installs, each into a clean environment outside the checkout: `make test-slow`."""

import functools
import os
import re
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXAMPLES_NEED = PROJECT["optional-dependencies"]["examples"]
# For each supported Python, the first NumPy 2 that has a wheel for it.
OLDEST_NUMPY = {"3.11": "2.0.0", "3.12": "2.0.0", "3.13": "2.1.0", "3.14": "2.3.2"}


def run(*command, cwd, status=0, **variables):
    result = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.returncode == status, result.stdout
    return result.stdout


@pytest.fixture
def scripts(tmp_path):
    """The `bin` folder of a new virtual environment."""
    run(sys.executable, "-m", "venv", "environment", cwd=tmp_path)
    return tmp_path / "environment" / "bin"


def train_and_check(scripts, folder):
    """Gives what training printed, and then what `shapegrad info` did."""
    model = (ROOT / "examples" / "01_digits.py").read_text()
    (folder / "right.py").write_text(model)
    (folder / "wrong.py").write_text(model.replace("Linear(128, 10)", "Linear(120, 10)"))
    shutil.copytree(ROOT / "stubs" / "sklearn", folder / "sklearn-stubs" / "sklearn")

    check, stubs = (scripts / "shapegrad", "check", "--strict"), {"MYPYPATH": "sklearn-stubs"}
    run(*check, "right.py", cwd=folder, **stubs)
    assert "expected 120 input features" in run(*check, "wrong.py", cwd=folder, status=1, **stubs)
    training = run(scripts / "python", "right.py", cwd=folder)
    assert float(re.search(r"held-out images: (\S+)", training)[1]) >= 0.96
    return training, run(scripts / "shapegrad", "info", cwd=folder)


def test_a_wheel(scripts, tmp_path):
    run(scripts / "pip", "wheel", "--no-deps", ROOT, cwd=tmp_path)
    (wheel,) = tmp_path.glob("shapegrad-*.whl")
    run(
        scripts / "pip",
        "install",
        f"{wheel}[examples,editor]",
        "pytest",
        "hypothesis",
        cwd=tmp_path,
    )
    run(scripts / "pytest", ROOT / "tests" / "editor", "-k", "mended", cwd=tmp_path)
    training, info = train_and_check(scripts, tmp_path)
    assert "slow path" not in training
    assert "back end: native" in info


def test_the_latest_commit_from_git(scripts, tmp_path):
    run(scripts / "pip", "install", f"git+{ROOT.as_uri()}", *EXAMPLES_NEED, cwd=tmp_path)
    assert "back end: native" in train_and_check(scripts, tmp_path)[1]


def test_without_a_compiler(scripts, tmp_path):
    """Nothing is on the path but the new environment: no compiler, and no CMake either."""
    bare = {"PATH": str(scripts), "CC": "", "CXX": ""}
    run(scripts / "pip", "install", f"{ROOT}[examples]", cwd=tmp_path, **bare)
    training, info = train_and_check(scripts, tmp_path)
    assert training.count("shapegrad is on the slow path") == 1
    assert "no working C++ compiler was found" in training
    assert "back end: reference kernels" in info


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    """The `bin` folder of an environment that has what the package needs to build and to run."""
    folder = tmp_path_factory.mktemp("builder")
    run(sys.executable, "-m", "venv", "environment", cwd=folder)
    scripts = folder / "environment" / "bin"
    build = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
    run(scripts / "pip", "install", "cmake", "ninja", *build, *PROJECT["dependencies"], cwd=folder)
    return scripts


def install(builder, project, folder, **settings):
    """Into `folder`, where a Python that is started there finds it."""
    options = "--no-deps", "--no-build-isolation", "--target", folder
    path = f"{builder}{os.pathsep}{os.environ['PATH']}"
    return run(builder / "pip", "install", *options, project, cwd=folder, PATH=path, **settings)


def assert_slow_path(builder, compiler, cause, folder):
    install(builder, ROOT, folder, CXX=str(compiler))
    program = "import shapegrad as sg; print((sg.ones((2, 3)) @ sg.ones((3,))).tolist())"
    output = run(builder / "python", "-c", program, cwd=folder)
    assert output.count("shapegrad is on the slow path") == 1
    assert cause in output
    assert output.endswith("[3.0, 3.0]\n")


@pytest.mark.parametrize(
    ("flaw", "cause"),
    [
        ('set -- "$@" -I "$(dirname "$0")/no-span"', "lacks std::span"),
        ('set -- "$@" -I "$(dirname "$0")/no-bit"', "lacks std::bit_cast"),
        ('set -- "$@" -D__builtin_convertvector=unknown', "lacks the vector extensions"),
        ('case "$*" in *-mfma*) exit 1;; esac', "lacks AVX2"),
        ('case "$*" in *-mavx512dq*) exit 1;; esac', "lacks AVX-512"),
        ("exit 1", "no working C++ compiler"),
    ],
)
def test_a_compiler_that_lacks_something_gives_the_slow_path(flaw, cause, builder, tmp_path):
    for header in ("span", "bit"):
        (tmp_path / f"no-{header}").mkdir()
    (tmp_path / "no-span" / "span").write_text("#error no such header\n")
    (tmp_path / "no-bit" / "bit").write_text("#include_next <bit>\n#define bit_cast unknown\n")
    compiler = tmp_path / "c++"
    compiler.write_text(f'#!/bin/sh\n{flaw}\nexec {shutil.which("c++")} "$@"\n')
    compiler.chmod(0o755)
    assert_slow_path(builder, compiler, cause, tmp_path)


@pytest.mark.parametrize(
    ("version", "feature"), [(7, "C++20"), (9, "std::span"), (10, "std::bit_cast")]
)
def test_an_old_gcc_gives_the_slow_path(version, feature, builder, tmp_path):
    create = "micromamba", "create", "--yes", "--channel", "conda-forge", "--prefix"
    run(*create, tmp_path / "gcc", f"gxx_linux-64={version}", cwd=tmp_path)
    compiler = tmp_path / "gcc" / "bin" / "x86_64-conda-linux-gnu-g++"
    exact = run(compiler, "-dumpfullversion", cwd=tmp_path).strip()
    assert_slow_path(builder, compiler, f"GCC {exact}, lacks {feature}", tmp_path)


def test_a_mistake_in_the_kernels_fails_the_install(builder, tmp_path):
    project = tmp_path / "project"
    shutil.copytree(ROOT, project, ignore=shutil.ignore_patterns(".*", "build", "dist", "site"))
    for source in project.glob("native/*/*.cpp"):
        source.write_text("#include <no_such_header>\n")
    assert "no_such_header" in install(builder, project, tmp_path, status=1)


def test_the_plugin_on_the_oldest_mypy(scripts, tmp_path):
    """`make test` has the newest."""
    (oldest,) = (x.replace(">=", "==") for x in PROJECT["dependencies"] if x.startswith("mypy"))
    run(scripts / "pip", "install", ROOT, oldest, "pytest", "hypothesis", "einops", cwd=tmp_path)
    tests = ROOT / "tests" / "checker", ROOT / "tests" / "following" / "test_check.py"
    run(scripts / "pytest", "-k", "not pyright", *tests, cwd=tmp_path)


def test_the_neon_kernels_under_qemu(tmp_path):
    """It needs Debian's `g++-aarch64-linux-gnu` and `qemu-user`; micromamba brings a Python."""
    tools = "aarch64-linux-gnu-g++", "qemu-aarch64", "micromamba"
    assert all(map(shutil.which, tools)), f"install {tools}"
    arm, packages = tmp_path / "arm", tmp_path / "packages"
    create = "micromamba", "create", "--yes", "--prefix", arm, "--platform", "linux-aarch64"
    run(*create, "--channel", "conda-forge", "python=3.11", "libstdcxx", cwd=tmp_path)
    pip = sys.executable, "-m", "pip", "install", "--target", packages, "--only-binary", ":all:"
    wanted = "numpy", "typing_extensions", "safetensors", "pytest", "hypothesis", "nanobind"
    platforms = [f"--platform=manylinux{tag}_aarch64" for tag in ("2014", "_2_28")]
    run(*pip, *platforms, "--python-version=3.11", *wanted, cwd=tmp_path)

    nanobind = packages / "nanobind"
    headers = [ROOT / "native", arm / "include" / "python3.11", packages / "numpy/_core/include"]
    headers += [nanobind / "include", nanobind / "ext" / "robin_map" / "include"]
    flags = "-std=c++20 -O2 -fPIC -fvisibility=hidden -fno-strict-aliasing -fno-math-errno"
    compiler = [tools[0], *flags.split(), *(f"-I{folder}" for folder in headers)]
    sources = [*ROOT.glob("native/*/*.cpp"), nanobind / "src" / "nb_combined.cpp"]
    units = [("-DSG_ISA=baseline", source) for source in sources]
    units.append(("-DSG_ISA=software_bf16", "-DSG_BF16", ROOT / "native/simd/product_table.cpp"))
    objects = [tmp_path / f"{index}.o" for index in range(len(units))]

    def compile_unit(unit, out):
        run(*compiler, "-c", *unit, "-o", out, cwd=tmp_path)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(compile_unit, units, objects))
    run(*compiler, "-shared", *objects, "-o", packages / "_shapegrad_native.so", cwd=tmp_path)

    python = tools[1], "-L", "/usr/aarch64-linux-gnu", arm / "bin" / "python3.11"
    paths = {"PYTHONPATH": os.pathsep.join(map(str, (ROOT, packages))), "OPENBLAS_NUM_THREADS": "1"}
    suites = [ROOT / "tests" / f"test_{name}.py" for name in ("kernels", "convolutions")]
    report = run(*python, "-m", "pytest", "-v", *suites, cwd=tmp_path, **paths)
    assert "[neon" in report


@pytest.mark.parametrize("numpy", ["oldest", "newest"])
@pytest.mark.parametrize("version", OLDEST_NUMPY)
def test_the_sdist_and_its_wheel_on_each_python(version, numpy, wheels, tmp_path):
    python, wheel = wheels(version)
    run(python, "-m", "venv", "environment", cwd=tmp_path)
    scripts = tmp_path / "environment" / "bin"
    oldest = f"numpy=={OLDEST_NUMPY[version]}"
    needed = "pytest", "hypothesis", "einops", "cloudpickle", *[oldest] * (numpy == "oldest")
    run(scripts / "pip", "install", f"{wheel}[onnx]", *needed, cwd=tmp_path)
    assert "back end: native" in run(scripts / "shapegrad", "info", cwd=tmp_path)
    suites = [
        ROOT / "tests" / f"test_{name}.py"
        for name in ("values", "tensor", "compile", "files", "interface", "checked")
    ]
    suites += [ROOT / "tests/following" / f"test_{x}.py" for x in ("snippets", "python_versions")]
    chosen = "not (every_operation or scikit or type_checkers or annotated_programs)"
    run(scripts / "pytest", "-k", chosen, *suites, cwd=tmp_path)


def test_a_wheel_is_configured_for_each_python():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["cibuildwheel"]
    assert settings["build"].split() == [f"cp{x.replace('.', '')}-*" for x in OLDEST_NUMPY]


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """Gives that Python, from the path or else from conda-forge, and a wheel for it."""
    folder = tmp_path_factory.mktemp("wheels")
    run(sys.executable, "-m", "build", "--sdist", "--outdir", folder, ROOT, cwd=folder)
    (sdist,) = folder.glob("*.tar.gz")

    @functools.cache
    def built(version):
        python = shutil.which(f"python{version}")
        if (
            not python
            or subprocess.run([python, "-m", "pip", "-V"], capture_output=True).returncode
        ):
            create = "micromamba", "create", "--yes", "--channel", "conda-forge", "--prefix"
            run(*create, folder / version, f"python={version}", "pip", cwd=folder)
            python = folder / version / "bin" / "python"
        run(python, "-m", "pip", "wheel", "--no-deps", sdist, cwd=folder)
        return python, *folder.glob(f"*cp{version.replace('.', '')}*.whl")

    return built


def test_the_kernels_at_the_width_of_avx512(scripts, tmp_path):
    setting = "--config-settings=cmake.define.CMAKE_CXX_FLAGS_RELEASE=-O1 -DSG_WIDE_BASELINE"
    run(scripts / "pip", "install", setting, ROOT, "pytest", "hypothesis", cwd=tmp_path)
    suites = [ROOT / "tests" / f"test_{name}.py" for name in ("kernels", "operations", "passes")]
    run(scripts / "pytest", "-k", "baseline", *suites, cwd=tmp_path)


def test_the_kernels_from_clang(scripts, tmp_path):
    assert shutil.which("clang++"), "install clang"
    run(scripts / "pip", "install", ROOT, "pytest", "hypothesis", cwd=tmp_path, CXX="clang++")
    suites = [ROOT / "tests" / f"test_{name}.py" for name in ("kernels", "operations", "passes")]
    run(scripts / "pytest", *suites, cwd=tmp_path)
