"""SmolLM2 as transformers loads it, with its own `generate`, on CPU tensors."""

import torch

from . import assets
from .comparison import Outcome, compare

_PROMPT = "The history of computing is a long story that"
_TOKENS = 16


def run() -> Outcome:
    folder = assets.smollm2_folder()  # First, since the import takes seconds.
    import transformers

    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    # In bfloat16, its default, a change in the last bit can change the words.
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    prompt = tokenizer(_PROMPT, return_tensors="pt")

    def generate() -> torch.Tensor:
        tokens: torch.Tensor = model.generate(
            **prompt, min_new_tokens=_TOKENS, max_new_tokens=_TOKENS, do_sample=False
        )
        return tokens[0]

    def describe(tokens: torch.Tensor) -> str:
        return repr(tokenizer.decode(tokens))

    return compare(generate, generate, {"enable": "1"}, describe, "a token", _TOKENS)
