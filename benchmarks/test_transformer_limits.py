"""Transformers against the machine's limits and against stock, two threads"""

import random
import time
from contextlib import closing
from statistics import median

import numpy as np
import pytest
from conftest import STOCK
from race import Contender, Entry, duel, race, take_turns
from transformer_parts import DECODER_WEIGHTS

THREADS = 2
SWITCH = {"TORCH_ACCEL_ENABLE": "1"}
PACKING_SECONDS = 2  # Weights are packed in a share of the time.
PEAK_MULTIPLY_ADDS = 10**9
MB = 10**6


@pytest.mark.parametrize(("values", "weight_bytes"), [("float32", 4), ("bfloat16", 2)])
def test_a_steps_products_reach_the_read_limit(
    stock, switched, probe, report, goals, values, weight_bytes
):
    size = DECODER_WEIGHTS * weight_bytes
    job = ("decoder_products", {"dtype": values}, THREADS)
    limit = Entry(probe, "read_memory", {"size": size, "passes": 1}, THREADS, atol=None)
    theirs, ours, _ = race([Entry(stock, *job), Entry(switched, *job), limit], rounds=0)
    switched.ask("time", 2 * PACKING_SECONDS)
    take_turns([theirs, ours, limit], 11, "time", 0.05)
    label = f"a step's products, {values} values"
    report(
        f"{label}: {size / ours.percentile(50) / 1e9:.1f} GB/s of {size / MB:.0f} MB, where the "
        f"limit is {size / limit.percentile(50) / 1e9:.1f}; {ours.speed_against(theirs):.2f}x stock"
    )
    share = ours.speed_against(limit)
    goals.at_least(f"{label}: share of the read limit", share, goal=0.85, floor=0.7)


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"),
    [(257, 384, 1536), (257, 1536, 384), (1500, 384, 1536), (1500, 1536, 384), (512, 2048, 2048)],
)
def test_many_rows_reach_the_peak(stock, switched, probe, report, goals, rows, inputs, outputs):
    job = ("linear", {"inputs": inputs, "outputs": outputs, "rows": rows}, THREADS)
    peak = Entry(probe, "multiply_add", {"count": PEAK_MULTIPLY_ADDS}, THREADS, atol=None)
    theirs, ours, _ = race([Entry(stock, *job), Entry(switched, *job), peak], 11, 0.05)
    work, speed = rows * inputs * outputs, ours.speed_against(theirs)
    share = ours.speed_against(peak) * work / PEAK_MULTIPLY_ADDS
    label = f"{rows} rows by {inputs}x{outputs}"
    report(
        f"{label}: {2 * work / ours.percentile(50) / 1e9:.0f} GFLOP/s, {share:.0%} of the peak; "
        f"{speed:.2f}x stock" + ("" if ours.counts["pim_ops"] else "; not on pim")
    )
    goals.at_least(f"{label}: share of the peak", share, goal=0.85, floor=0.7)
    goals.at_least(f"{label}: against stock", speed, goal=1, floor=0.9)


def test_changing_lengths_cost_little(fresh, report, goals):
    lengths, samples = random.Random(0).sample(range(4, 71), 67), range(4, 71, 6)
    fixed, first, later = (fresh(SWITCH) for _ in range(3))
    for process in (first, later):
        process.ask("make", "sentences", {}, THREADS)
        process.ask("time", PACKING_SECONDS, 71)
    later.ask("time_each", [(length,) for length in 3 * lengths[::-1]])

    # Each fixed length gets a new model. They are slow to warm up, so the others are interpolated.
    at_samples, totals = [], {"on first sight": 0, "later": 0}
    for turn, sample in enumerate(samples):
        fixed.ask("make", "sentences", {}, THREADS)
        fixed.ask("time", PACKING_SECONDS / 2, sample)
        at_samples.append(np.median(fixed.ask("time", 0.05, sample)))
        calls = [(71,), *((length,) for length in lengths[turn :: len(samples)])]
        for label, process in zip(totals, (first, later), strict=True):
            totals[label] += process.ask("time_each", calls)[1:].sum()

    at_fixed = np.interp(lengths, samples, at_samples).mean()
    for label, total in totals.items():
        name, seconds = f"MiniLM over 4 to 70 tokens, {label}", total / len(lengths)
        report(f"{name}: {seconds * 1e3:.1f} ms a sentence; at fixed lengths {at_fixed * 1e3:.1f}")
        goals.at_least(f"{name}: against fixed lengths", at_fixed / seconds, goal=0.85, floor=0.7)


def test_the_lead_holds_over_a_long_cache(stock, switched, report, goals):
    job = ("decode_steps", {"longest": 2000}, THREADS)
    for process in (stock, switched):
        process.ask("make", *job)
    switched.ask("time_each", [(cached,) for cached in range(1, 80)])
    leads = {}
    for cached in (30, 2000):
        entries = [Entry(process, *job) for process in (stock, switched)]
        theirs, ours = take_turns(entries, 5, "time_each", [(cached + n,) for n in range(-6, 0)])
        for each in entries:
            each.turns = [turn[2:] for turn in each.turns]  # A turn starts by making its cache.
        leads[cached] = ours.speed_against(theirs)
        report(
            f"SmolLM2, {cached} cached tokens: {ours.percentile(50) * 1e3:.1f} ms a token; "
            f"on stock {theirs.percentile(50) * 1e3:.1f} ({leads[cached]:.2f}x)"
        )
    want, got = (process.ask("output_and_counts")[0] for process in (stock, switched))
    np.testing.assert_allclose(got, want, rtol=1e-3, atol=5e-4)
    name = "SmolLM2: lead over stock at 2,000 cached tokens, over that at 30"
    goals.at_least(name, leads[2000] / leads[30], goal=1, floor=0.6)


def test_a_short_script_ends_no_later(report, goals):
    def run(variables):
        """The seconds of the whole process, of its tokens, and of its worst token."""
        start = time.perf_counter()
        with closing(Contender(**variables)) as process:
            process.ask("make", "token_times", {"count": 32}, THREADS)
            tokens, _ = process.ask("output_and_counts")
        return time.perf_counter() - start, tokens.sum(), tokens.max()

    runs = np.array([(run(STOCK), run(SWITCH)) for _ in range(3)])
    labels = ("stock", "the switch")
    for label, (whole, tokens, worst) in zip(labels, np.median(runs, 0), strict=True):
        report(
            f"loading SmolLM2 and making 32 tokens, {label}: {whole:.1f} s, of which the tokens "
            f"take {tokens:.2f}; the worst takes {worst * 1e3:.0f} ms"
        )
    ratio = median(runs[:, 1, 0] / runs[:, 0, 0])
    goals.at_most("a script that makes 32 tokens: time over stock's", ratio, goal=1, ceiling=1.15)


def test_memory_is_stocks_and_the_packs_and_stays_flat(fresh, report, goals):
    processes, job = (fresh(STOCK), fresh(SWITCH)), {"name": "SmolLM2"}
    theirs, ours = (process.ask("peak_growth", "transformer", job) / MB for process in processes)
    packs = 2 * DECODER_WEIGHTS / MB
    report(f"SmolLM2: a peak of {ours:.0f} MB; on stock {theirs:.0f}, and packs of {packs:.0f}")
    ratio = ours / (theirs + packs)
    goals.at_most("SmolLM2: peak over stock's and the packs", ratio, goal=1.1, ceiling=1.25)

    processes[1].ask("make", "token_times", {"count": 4}, THREADS)
    before, after = (processes[1].ask("resident_bytes_after", calls) / MB for calls in (25, 100))
    goals.at_most("100 generations: growth of the process, MB", after - before, goal=4, ceiling=16)


def test_bfloat16_is_no_slower_than_float32(switched, switched_too, report, goals):
    entries = [
        Entry(process, "transformer", {"name": "SmolLM2", "dtype": dtype}, THREADS)
        for process, dtype in ((switched, "float32"), (switched_too, "bfloat16"))
    ]
    for each in entries:
        each.contender.ask("make", each.workload, each.arguments, THREADS)
        each.contender.ask("time", PACKING_SECONDS)
    wide, narrow = take_turns(entries, 5, "time_each", [()])
    times = (f"{each.arguments['dtype']} {each.percentile(50) * 1e3:.0f} ms" for each in entries)
    report(f"SmolLM2, 32 tokens: {', '.join(times)}")
    speed = narrow.speed_against(wide)
    goals.at_least("SmolLM2: bfloat16 against float32", speed, goal=1, floor=0.85)


# The heads of SmolLM2, and of dinov2-small and Whisper's encoder.
@pytest.mark.parametrize(
    ("queries", "keys", "heads", "key_heads"),
    [(1, 2000, 9, 3), (257, 257, 6, 6), (1500, 1500, 6, 6)],
)
def test_a_lone_attention(stock, switched, report, goals, queries, keys, heads, key_heads):
    job = {"queries": queries, "keys": keys, "heads": heads, "key_heads": key_heads}
    theirs, ours = duel(stock, switched, "attention", job, THREADS)
    label, speed = f"attention, {queries} by {keys}", ours.speed_against(theirs)
    report(f"{label}: {ours.percentile(50) * 1e6:.0f} us, {speed:.2f}x stock")
    goals.at_least(f"{label}: against stock", speed, goal=1, floor=0.9)
