"""A small language model answers a question.

It is plain transformers code, and only the variable differs between these two runs:

    python examples/generation.py
    TORCH_ACCEL_ENABLE=1 python examples/generation.py

It needs `pip install transformers`, and the first run downloads 270 MB.
"""

import time

from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "Why is the sky blue?"
MOST_TOKENS = 64


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    # In bfloat16, its default, a change in the last bit can change the words.
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    chat = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")

    start = time.perf_counter()
    output = model.generate(**prompt, max_new_tokens=MOST_TOKENS, do_sample=False)
    seconds = time.perf_counter() - start

    answer = output[0, prompt["input_ids"].shape[1] :]
    print(tokenizer.decode(answer, skip_special_tokens=True))
    print(f"Measured: {len(answer) / seconds:.1f} tokens a second, the first calls included")


if __name__ == "__main__":
    main()
