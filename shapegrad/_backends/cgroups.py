"""The CPU quota that Linux's control groups put on this process, as a container's limit does."""

import math
import os
import re
from collections.abc import Iterator


def cpu_quota(root: str = "/") -> float:
    """How many cores' worth of time it may use: the least that its group or one above it allows,
    in cgroup v1 or v2. It is infinite where there is no quota, or none can be read."""
    return min(map(_quota_of, _folders(root)), default=math.inf)


def _read(*path: str) -> str:
    try:
        with open(os.path.join(*path), errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""


def _folders(root: str) -> Iterator[str]:
    """The folders of the process's cgroup and of its ancestors, as far up as they are mounted."""
    groups = {}  # by the type of file system
    listed = _read(root, "proc/self/cgroup")
    for controllers, group in re.findall(r"^\d+:([^:]*):(/.*)$", listed, re.MULTILINE):
        if not controllers or "cpu" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = group

    mounts = _read(root, "proc/self/mountinfo")
    pattern = r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S* (\S+)$"
    for top, mount_point, kind, options in re.findall(pattern, mounts, re.MULTILINE):
        if kind not in groups or (kind == "cgroup" and "cpu" not in options.split(",")):
            continue
        # A container may see its own group as the top of the mount, under the host's name for it.
        above, own = _names(_unescaped(top)), _names(groups[kind])
        below = own[len(above) :] if own[: len(above)] == above and ".." not in own else []
        for depth in range(len(below) + 1):
            yield os.path.join(root, *_names(_unescaped(mount_point)), *below[:depth])


def _names(path: str) -> list[str]:
    return [name for name in path.split("/") if name]


def _unescaped(path: str) -> str:
    """The table of mounts writes a space or a backslash in octal."""
    return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), path)


def _quota_of(folder: str) -> float:
    """For no quota, v2 has the word `max`, and v1 has -1."""
    words = _read(folder, "cpu.max").split()
    words = words or [_read(folder, f"cpu.cfs_{name}_us").strip() for name in ("quota", "period")]
    if len(words) != 2 or not all(word.isdecimal() and int(word) for word in words):
        return math.inf
    return int(words[0]) / int(words[1])
