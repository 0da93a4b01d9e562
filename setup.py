"""Builds the extension with CMake, against the torch that is installed."""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
MOST_JOBS = 8
# Of a compiler that works on torch's headers, with room to spare.
BYTES_PER_JOB = 1_700_000_000


def torch_requirement() -> str:
    try:
        version = importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        sys.exit(
            "torch_accel is built against the torch that you have installed, and this build sees "
            "none. Install torch 2.13 or 2.14 if need be, and give pip the same source again:\n"
            "    pip install --no-build-isolation ."
        )
    return f"torch=={version.partition('+')[0]}"


def find_tool(name: str) -> str | None:
    """Look beside this Python too, in case its environment is not activated."""
    folders = [str(Path(sys.executable).parent), os.environ.get("PATH", "")]
    return shutil.which(name, path=os.pathsep.join(folders))


def affordable_jobs() -> int:
    """A board may have eight cores and 4 GB."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(1, min(len(os.sched_getaffinity(0)), memory // BYTES_PER_JOB, MOST_JOBS))


def show_beside_spinner(text: str) -> None:
    """pip hides a build's output, so this writes to the terminal, and leaves the cursor there."""
    if sys.stdout.isatty() or os.environ.get("TERM", "dumb") == "dumb":
        return
    with suppress(OSError), open("/dev/tty", "w") as terminal:
        if os.tcgetpgrp(terminal.fileno()) == os.getpgrp():  # Not from a job in the background.
            terminal.write(f"\0337 {text}\033[K\0338")


def run_cmake(*words: str) -> None:
    variables = os.environ | {"NINJA_STATUS": "[%f/%t] "}
    with subprocess.Popen(
        words,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=variables,
        text=True,
        errors="replace",
    ) as process:
        try:
            for line in process.stdout or ():
                print(line, end="", flush=True)
                # Ninja's form, or Make's.
                if step := re.match(r"\[ *(\d+)(?:/(\d+)|%)\]", line):
                    show_beside_spinner(f"compiled {100 * int(step[1]) // int(step[2] or 100)}%")
        finally:
            show_beside_spinner("")
    if process.returncode != 0:
        sys.exit("torch_accel could not be built. The reason is in the lines above.")


class CMakeBuild(build_ext):  # type: ignore[misc]  # setuptools has no types.
    def run(self) -> None:
        cmake = find_tool("cmake")
        if cmake is None:
            sys.exit("torch_accel needs CMake to build. Run: pip install cmake ninja")
        # An editable install shares its build folder with `make build`.
        in_place = self.editable_mode or self.inplace
        folder = ROOT / "build" / "dev" if in_place else Path(self.build_temp).resolve()
        package = (
            ROOT / "deviceless" if in_place else Path(self.build_lib).resolve()
        ) / "_torch_accel"
        package.mkdir(parents=True, exist_ok=True)

        configure = [cmake, "-S", str(ROOT), "-B", str(folder)]
        configure += [
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-DTORCH_ACCEL_OUTPUT_DIR={package}",
        ]
        if (ninja := find_tool("ninja")) and not (folder / "CMakeCache.txt").exists():
            configure += ["-GNinja", f"-DCMAKE_MAKE_PROGRAM={ninja}"]
        run_cmake(*configure)
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(affordable_jobs())
        run_cmake(cmake, "--build", str(folder), "--target", "_C", "-j", jobs)


setup(
    ext_modules=[Extension("_torch_accel._C", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
    install_requires=[torch_requirement(), "tomli; python_version < '3.11'"],
)
