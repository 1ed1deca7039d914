"""The default number of threads under a CPU quota, read from files made as Linux makes them."""

import functools
import math

import pytest

import shapegrad as sg
from shapegrad._backends import cgroups, cpu

V2 = "30 23 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = """35 30 0:31 {0} /sys/fs/cgroup/cpuset ro master:9 - cgroup cgroup rw,cpuset
36 30 0:32 {0} /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct
37 30 0:33 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw"""


def v1(folder, quota):
    path = f"cpu,cpuacct/{folder}/cpu.cfs"
    return {f"{path}_quota_us": f"{quota}\n", f"{path}_period_us": "100000\n"}


def make(root, groups, mounts, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return str(root)


NESTED = {"a/cpu.max": "300000 100000\n", "a/b/cpu.max": "max 100000\n", "c/cpu.max": "1 2\n"}


@pytest.mark.parametrize(
    ("groups", "mounts", "files", "quota"),
    [
        ("0::/\n", V2, {"cpu.max": "250000 100000\n"}, 2.5),
        ("0::/\n", V2, {"cpu.max": "max 100000\n"}, math.inf),
        ("0::/a/b\n", V2, NESTED, 3),
        ("0::/a/b\n", V2, NESTED | {"a/b/cpu.max": "25000 50000\n"}, 0.5),
        ("0::/../c\n", V2, NESTED, math.inf),
        ("0::/\n", V2.replace("fs/cgroup", r"fs/cgroup/x\040y"), {"x y/cpu.max": "4 2"}, 2),
        ("3:cpuset:/x\n2:cpu,cpuacct:/box/1\n0::/\n", V1.format("/box/1"), v1(".", 200000), 2),
        ("2:cpu,cpuacct:/box/1/job\n", V1.format("/box/1"), v1(".", -1) | v1("job", 400000), 4),
        ("2:cpu,cpuacct:/a/b\n", V1.format("/"), v1("a", 150000) | v1("a/b", 800000), 1.5),
        ("2:cpu,cpuacct:/\n", V1.format("/"), v1(".", -1), math.inf),
        ("0::/\n", V2, {"cpu.max": "100000 0"}, math.inf),
        ("nonsense", "nonsense - cgroup2", {"cpu.max": "1 1"}, math.inf),
    ],
)
def test_the_quota(groups, mounts, files, quota, tmp_path):
    assert cgroups.cpu_quota(make(tmp_path, groups, mounts, files)) == quota


def test_a_system_without_cgroups(tmp_path):
    assert cgroups.cpu_quota(str(tmp_path)) == math.inf


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize(
    ("limit", "ranks", "count"),
    [("250000", 1, 3), ("10000", 1, 1), ("800000", 4, 2), ("9900000", 1, 64), ("max", 2, 32)],
)
def test_threads_follow_it_on_64_cores(limit, ranks, count, tmp_path, monkeypatch):
    root = make(tmp_path, "0::/\n", V2, {"cpu.max": f"{limit} 100000\n"})
    monkeypatch.setattr(cpu, "cpu_quota", functools.partial(cgroups.cpu_quota, root))
    monkeypatch.setattr(cpu, "cores", lambda: set(range(64)))
    monkeypatch.setattr(cpu, "_is_count_chosen", False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cpu.share_cores(ranks)
    assert sg.get_num_threads() == count
