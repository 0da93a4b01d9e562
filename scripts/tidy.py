"""Runs clang-tidy on every file of a build, and skips those that passed with the same inputs."""

import argparse
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CLANG_TIDY = shutil.which("clang-tidy", path=Path(sys.executable).parent) or "clang-tidy"


def fingerprint(build: Path, entry: dict[str, str]) -> str:
    """Of the command, the checks, and the project's files that the source includes."""
    target = entry["command"].split(" -o ")[1].split()[0]
    listing = subprocess.check_output(["ninja", "-C", build, "-t", "deps", target], text=True)
    paths = [Path(os.path.normpath(build / line.strip())) for line in listing.splitlines()[1:]]
    ours = [
        path for path in paths if ROOT / "csrc" in path.parents or ROOT / "tests" in path.parents
    ]
    digest = hashlib.sha256(entry["command"].encode())
    for path in (ROOT / ".clang-tidy", ROOT / "requirements-lint.txt", Path(entry["file"]), *ours):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def passes(build: Path, entry: dict[str, str]) -> bool:
    stamp = build / "tidy" / fingerprint(build, entry)
    if stamp.exists():
        return True
    # The packaged clang has no omp.h, and cannot read GCC's precompiled headers.
    options = re.sub(r" -include \S*cmake_pch\S*| -o .*", "", entry["command"])
    command = [CLANG_TIDY, "--quiet", entry["file"], "--", *shlex.split(options)[1:], "-fno-openmp"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=build)
    if done.returncode == 0:
        stamp.touch()
    else:
        print(done.stdout or done.stderr, flush=True)
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=lambda text: Path(text).resolve())
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    build: Path = arguments.build
    (build / "tidy").mkdir(exist_ok=True)
    entries = json.loads((build / "compile_commands.json").read_text())
    written = [entry for entry in entries if build not in Path(entry["file"]).parents]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(lambda entry: passes(build, entry), written))
    print(f"clang-tidy: {sum(results)} of {len(results)} files pass")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
