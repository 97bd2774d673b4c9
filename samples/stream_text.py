"""Streams a decoder's answer as text. It needs NumPy, tokenizers and Jinja, but not torch.

aotc bundle samples/smollm2.toml -o smollm2.so
python samples/stream_text.py smollm2.so "Why is the sky blue?"
"""

import argparse
import json
from collections.abc import Iterator

import numpy as np
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import aotc


def generate(model: aotc.CompiledArtifact, prompt: list[int], count: int) -> Iterator[int]:
    """Yields the likeliest tokens, until one that ends the text or the cache is full."""
    ends = np.ravel(json.loads(model.file("generation_config.json")).get("eos_token_id", []))
    capacity = json.loads(model.file("decoder.json"))["capacity"]
    chat = model.session()
    entry, tokens, position = "prefill", prompt, 0
    for _ in range(count):
        logits = chat.run(entry, np.array([tokens]), np.array([position]))["logits"]
        token = int(logits[0, -1].argmax())
        if token in ends:
            return
        yield token
        entry, tokens, position = "decode", [token], position + len(tokens)
        if position == capacity:
            return


def encode(model: aotc.CompiledArtifact, tokenizer: Tokenizer, text: str) -> list[int]:
    """As the first turn of a chat, if the model has a template for that."""
    if "chat_template.jinja" not in model.files():
        return list(tokenizer.encode(text).ids)
    jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    chat = jinja.from_string(model.file("chat_template.jinja").decode()).render(
        json.loads(model.file("tokenizer_config.json")),
        messages=[{"role": "user", "content": text}],
        add_generation_prompt=True,
    )
    return list(tokenizer.encode(chat, add_special_tokens=False).ids)


def main() -> None:
    parser = argparse.ArgumentParser(description="Streams a decoder's answer as text.")
    parser.add_argument("bundle")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=256, help="the most to generate")
    options = parser.parse_args()

    model = aotc.CompiledArtifact.load(options.bundle)
    tokenizer = Tokenizer.from_buffer(model.file("tokenizer.json"))
    # It holds back the bytes of a character until its last token has come.
    stream = DecodeStream(skip_special_tokens=True)
    for token in generate(model, encode(model, tokenizer, options.prompt), options.tokens):
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    try:
        main()
    except aotc.Error as error:
        raise SystemExit(f"error: {error}") from None
