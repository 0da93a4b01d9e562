"""Runs PyTorch's OpInfo database on accel against the CPU, and fails on an unlisted exception."""

import argparse
import fnmatch
import queue
import sys
from concurrent.futures import ThreadPoolExecutor

import torch
from child import Child, ChildLostError
from opinfo import CHECKS, DTYPES, MODES, OPS, Verdict, applies, judge
from opinfo_exceptions import cause_of

MOST_FAULT_CHARACTERS = 700


def judge_on_one_thread(*arguments):
    torch.set_num_threads(1)  # Idle OpenMP threads spin, on the cores of the other children.
    return judge(*arguments)


def verdicts_from(child, name, dtype, mode, samples):
    try:
        return child(name, dtype, mode, samples)
    except ChildLostError as error:
        checks = [check for check in CHECKS if applies(OPS[name], getattr(torch, dtype), check)]
        return {check: Verdict(fault=str(error)) for check in checks}


def counts(results, check):
    verdicts = [each[check] for each in results.values() if check in each]
    if not verdicts:
        return "-"
    passed = [verdict for verdict in verdicts if not verdict.fault]
    return f"{len(passed)} of {len(verdicts)} ({sum(each.ran_on_opencl for each in passed)} native)"


def print_row(dtype, mode, cells):
    print(f"{dtype:9}{mode:17}" + "".join(f"{cell:26}" for cell in cells).rstrip(), flush=True)


def report_faults(sweeps):
    """Print the exceptions, and return how many are not listed."""
    listed, unlisted = {}, 0
    for (dtype, mode), results in sweeps.items():
        for name, verdicts in results.items():
            for check, verdict in verdicts.items():
                if cause := cause_of(name, dtype, verdict.fault):
                    listed[name] = cause
                elif verdict.fault:
                    unlisted += 1
                    fault = verdict.fault[:MOST_FAULT_CHARACTERS]
                    print(f"\nFAILED {name} ({check}, {dtype}, {mode}): {fault}")
    print()
    for name, cause in sorted(listed.items()):
        print(f"Exception {name}: {cause}")
    print(f"{len(listed)} ops with listed exceptions, {unlisted} failures")
    return unlisted


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def parse(words):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--mode", nargs="+", choices=MODES, default=[*MODES])
    parser.add_argument("--op", nargs="+", default=["*"], help="names or patterns, as 'linalg.*'")
    parser.add_argument("--samples", type=positive, help="the most for each op (default: all)")
    parser.add_argument("--jobs", type=positive, default=1, help="child processes")
    parser.add_argument("--timeout", type=positive, default=300, help="seconds for each op")
    arguments = parser.parse_args(words)
    for pattern in arguments.op:
        if not fnmatch.filter(OPS, pattern):
            parser.error(f"no op is called {pattern!r}; try a pattern such as '*{pattern}*'")
    return arguments


def main(words=None):
    arguments = parse(words)
    names = sorted({name for pattern in arguments.op for name in fnmatch.filter(OPS, pattern)})
    children = queue.SimpleQueue()
    for _ in range(arguments.jobs):
        children.put(Child(judge_on_one_thread, arguments.timeout))

    def in_a_child(name, dtype, mode):
        child = children.get()
        try:
            return verdicts_from(child, name, dtype, mode, arguments.samples)
        finally:
            children.put(child)

    sweeps = {}
    print_row("dtype", "mode", CHECKS)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for dtype in arguments.dtype:
            for mode in arguments.mode:
                found = pool.map(in_a_child, names, [dtype] * len(names), [mode] * len(names))
                results = sweeps[dtype, mode] = dict(zip(names, found, strict=True))
                print_row(dtype, mode, [counts(results, check) for check in CHECKS])
    while not children.empty():
        children.get().stop()
    return 1 if report_faults(sweeps) else 0


if __name__ == "__main__":
    sys.exit(main())
