"""Pretrained transformers give stock's results on CPU tensors, by the switch alone."""

import runpy
from pathlib import Path

import pytest
import torch
from transformer_models import CAUSAL, MODELS, PROMPT, inputs_of, load, processor_of
from transformers import DynamicCache

import torch_accel
from torch_accel.demo import assets, text

NEW_TOKENS = 12
CALLS = 4  # A module is captured from its third call on.
SENTENCES = [PROMPT, "Hello", "A back end runs each part of a model on the engine that suits it."]
GENERATORS = [name for name, (_, _, tokens) in MODELS.items() if tokens]
ENCODERS = [name for name in MODELS if name not in GENERATORS]

lone_and_batched = pytest.mark.parametrize("inputs_for", ["lone", "batch"], indirect=True)


def batch_of(name):
    """Inputs of several lengths, padded as the model expects."""
    if name == "dinov2-small":
        return {"pixel_values": torch.randn(2, 3, 224, 224, generator=torch.manual_seed(0))}
    processor = processor_of(name)
    if name == "whisper-tiny":
        audio, rate = assets.recording().numpy(), assets.SAMPLE_RATE
        return processor([audio, audio[: 3 * rate]], sampling_rate=rate, return_tensors="pt")
    if name in CAUSAL:
        processor.pad_token, processor.padding_side = processor.eos_token, "left"
    task = "translate English to German: " if name == "t5-small" else ""
    return processor([task + each for each in SENTENCES], padding=True, return_tensors="pt")


@pytest.fixture
def inputs_for(request):
    return {"lone": inputs_of, "batch": batch_of}[request.param]


@torch.no_grad()
def on_stock(call):
    with torch_accel.options(enable="0"):
        return call()


@torch.no_grad()
def with_the_switch(call, calls=1):
    """Each call's result."""
    with torch_accel.options(enable="1"):
        torch_accel.reset_stats()
        results = [call() for _ in range(calls)]
    counts = torch_accel.stats()
    assert counts["captured_calls"] > 0
    assert counts["pim_ops"] > 0
    return results


def generator(name, inputs, **settings):
    model = load(name)
    if name == "whisper-tiny":
        settings |= {"language": "en", "task": "transcribe"}
    return lambda: model.generate(**inputs, max_new_tokens=NEW_TOKENS, do_sample=False, **settings)


@lone_and_batched
@pytest.mark.parametrize("name", GENERATORS)
def test_greedy_search_gives_stocks_tokens_and_logits(name, inputs_for):
    generate = generator(name, inputs_for(name), output_logits=True, return_dict_in_generate=True)
    want = on_stock(generate)
    for got in with_the_switch(generate, CALLS):
        assert got.sequences.tolist() == want.sequences.tolist()
        torch.testing.assert_close(got.logits, want.logits, rtol=1e-3, atol=1e-4)


@lone_and_batched
@pytest.mark.parametrize("name", GENERATORS)
def test_beam_search_gives_stocks_tokens(name, inputs_for):
    generate = generator(name, inputs_for(name), num_beams=3)
    (got,) = with_the_switch(generate)
    assert got.tolist() == on_stock(generate).tolist()


@lone_and_batched
@pytest.mark.parametrize("name", ENCODERS)
def test_an_encoder_gives_stocks_states(name, inputs_for):
    model, inputs = load(name), inputs_for(name)
    want = on_stock(lambda: model(**inputs).last_hidden_state)
    for got in with_the_switch(lambda: model(**inputs).last_hidden_state, CALLS):
        torch.testing.assert_close(got, want, rtol=1e-3, atol=1e-4)


def test_bfloat16_is_no_further_from_float32_than_on_stock():
    tokens = processor_of("SmolLM2")(" ".join(SENTENCES), return_tensors="pt").input_ids

    def logits_of(model):
        """Of a prompt's end and then of single steps, with the same tokens for every model."""
        cache, parts = DynamicCache(), (tokens[:, :8], *tokens[:, 8:].split(1, 1))
        return torch.stack([model(part, cache=cache).logits[0, -1] for part in parts]).float()

    exact, rounded = on_stock(lambda: logits_of(load("SmolLM2"))), load("SmolLM2", "bfloat16")
    theirs = on_stock(lambda: logits_of(rounded))
    (ours,) = with_the_switch(lambda: logits_of(rounded))
    # Two orders of the same roundings are about equally far, but not exactly.
    assert (ours - exact).norm() <= 1.1 * (theirs - exact).norm()


def test_the_generation_example_needs_only_the_switch(capsys):
    path = Path(__file__).parents[2] / "examples" / "generation.py"
    assert "import torch_accel" not in path.read_text()

    def answer():
        runpy.run_path(str(path), run_name="__main__")
        return capsys.readouterr().out.partition("Measured")[0]

    assert with_the_switch(answer) == [on_stock(answer)]


def test_the_demo_gives_stocks_text():
    outcome = text.run()
    assert outcome.agrees
    assert outcome.counts["pim_ops"] > 0
