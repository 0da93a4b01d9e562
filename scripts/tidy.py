"""Runs clang-tidy on the files of a build, and skips those that passed with the same inputs.

Most of its time goes to parsing library headers, so a folder's files are first tried as one text.
A file that draws any message there, if only for a private name that another has too, is then
checked alone. Only that verdict can fail it.
"""

import argparse
import bisect
import functools
import hashlib
import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CLANG_TIDY = shutil.which("clang-tidy", path=Path(sys.executable).parent) or "clang-tidy"
# Any #undef makes the check for duplicate includes start afresh.
SEPARATOR = "\n#undef NEXT_FILE\n"


@dataclass(frozen=True)
class Source:
    path: Path
    flags: tuple[str, ...]
    stamp: Path  # Exists once the file has passed.


def files_of(build: Path, entry: dict[str, str]) -> list[Path]:
    """The project's sources that a command compiles. A generated unity file includes several."""
    path = resolved(entry["file"])
    if build not in path.parents:
        return [path]
    return [*map(resolved, re.findall(r'^#include "(.*\.cpp)"', path.read_text(), re.M))]


@functools.cache  # The files of a unity file share their command.
def inputs_of(build: Path, command: str) -> list[Path]:
    """The project's files that the command reads."""
    target = command.split(" -o ")[1].split()[0]
    listing = subprocess.check_output(["ninja", "-C", build, "-t", "deps", target], text=True)
    paths = [Path(os.path.normpath(build / line.strip())) for line in listing.splitlines()[1:]]
    return [path for path in paths if {ROOT / "csrc", ROOT / "tests"} & {*path.parents}]


def fingerprint(build: Path, path: Path, command: str) -> str:
    """Of the command, its inputs and the checks."""
    digest = hashlib.sha256(command.encode())
    checks = ROOT / ".clang-tidy", ROOT / "requirements-lint.txt"
    for each in (*checks, path, *inputs_of(build, command)):
        digest.update(each.read_bytes())
    return digest.hexdigest()


def source_of(build: Path, path: Path, entry: dict[str, str]) -> Source:
    # The packaged clang has no omp.h, and cannot read GCC's precompiled headers.
    command = re.sub(r" -include \S*cmake_pch\S*| -o .*", "", entry["command"])
    flags = (*shlex.split(command)[1:], "-fno-openmp", "-ferror-limit=0")
    return Source(path, flags, build / "tidy" / fingerprint(build, path, entry["command"]))


def findings(build: Path, path: Path, flags: tuple[str, ...]) -> str:
    """Empty if the file passes."""
    command = [CLANG_TIDY, "--quiet", f"--config-file={ROOT / '.clang-tidy'}", str(path), "--"]
    done = subprocess.run([*command, *flags], capture_output=True, text=True, cwd=build)
    if done.returncode == 0:
        return ""
    return done.stdout or done.stderr or f"{path}: clang-tidy ended with {done.returncode}"


def may_have_unused_name(source: Source) -> bool:
    """In a joined text, another file's use of an imported name would hide that."""
    code = re.sub(r"//.*", "", source.path.read_text())
    names = re.findall(r"\busing [\w:]+::(\w+);|\bnamespace (\w+) =", code)
    return any(len(re.findall(rf"(?<![\w:.]){a or b}\b", code)) < 1 + bool(b) for a, b in names)


def doubtful_among(build: Path, sources: list[Source]) -> list[Source]:
    """Stamp those that pass as one text, and return the rest."""
    if len(sources) < 2:
        return sources
    texts = [source.path.read_text() + SEPARATOR for source in sources]
    with tempfile.NamedTemporaryFile("w", suffix=".cpp", dir=build / "tidy") as joined:
        joined.write("".join(texts))
        joined.flush()
        report = findings(build, Path(joined.name), sources[0].flags)
    if not report:
        for source in sources:
            source.stamp.touch()
        return []
    ends = [*itertools.accumulate(text.count("\n") for text in texts)]
    lines = re.findall(rf"{re.escape(joined.name)}:(\d+):\d+: error", report)
    blamed = {sources[bisect.bisect_left(ends, int(line))] for line in lines}
    if not blamed:  # The message is about a header.
        return sources
    return [*blamed, *doubtful_among(build, [each for each in sources if each not in blamed])]


def check_alone(build: Path, source: Source) -> None:
    if report := findings(build, source.path, source.flags):
        print(report, flush=True)
    else:
        source.stamp.touch()


def check(build: Path, sources: list[Source], jobs: int) -> None:
    groups = defaultdict(list)
    for source in sources:
        place = source.path if may_have_unused_name(source) else source.path.parent
        groups[place, source.flags].append(source)
    with ThreadPoolExecutor(jobs) as pool:
        longest_first = sorted(groups.values(), key=len, reverse=True)
        rests = pool.map(lambda group: doubtful_among(build, group), longest_first)
        for future in [pool.submit(check_alone, build, each) for rest in rests for each in rest]:
            future.result()


def resolved(text: str) -> Path:
    return Path(text).resolve()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=resolved)
    parser.add_argument("files", nargs="*", type=resolved, help="default: all of the build's")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    build: Path = arguments.build
    entries = {
        path: entry
        for entry in json.loads((build / "compile_commands.json").read_text())
        for path in files_of(build, entry)
    }
    for path in arguments.files:
        if path not in entries:
            parser.error(f"{build} does not compile {path}; for a header, name a file that has it")
    (build / "tidy").mkdir(exist_ok=True)
    sources = [source_of(build, path, entries[path]) for path in arguments.files or entries]
    check(build, [source for source in sources if not source.stamp.exists()], arguments.jobs)
    passed = sum(source.stamp.exists() for source in sources)
    print(f"clang-tidy: {passed} of {len(sources)} files pass")
    return 0 if passed == len(sources) else 1


if __name__ == "__main__":
    sys.exit(main())
