"""mypy's caches of the library. Filling one takes ten seconds, so tests and workers share it."""

import contextlib
import shutil
import subprocess
import sys

CHECK = "shapegrad", "check"
PLAIN_MYPY = "mypy", "--allow-redefinition"


class MypyCaches:
    def __init__(self, tmp_path_factory, is_worker):
        self._folders = tmp_path_factory
        own = tmp_path_factory.getbasetemp()
        self._shared = (own.parent if is_worker else own) / "mypy_caches"
        self._shared.mkdir(exist_ok=True)

    def copy(self, *command):
        """A new folder, with what this command caches for `import shapegrad`.

        mypy ignores a cache that was made with other options, and each further command here costs
        another ten seconds. Where it can, a test sets an option for its own modules alone.
        """
        original = self._shared / " ".join(command)
        if not original.exists():
            filled = self._filled(command)
            with contextlib.suppress(OSError):  # another worker has filled it in the meantime
                filled.rename(original)
        return shutil.copytree(original, self._folders.mktemp("cache"), dirs_exist_ok=True)

    def _filled(self, command):
        folder = self._folders.mktemp("library")
        (folder / "imports_library.py").write_text("import shapegrad\n")
        result = subprocess.run(
            [sys.executable, "-m", *command, "--cache-dir=cache", "imports_library.py"],
            cwd=folder,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return folder / "cache"
