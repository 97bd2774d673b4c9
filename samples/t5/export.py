"""Exports T5's encoder and decoder for bundle.toml, with a tokenizer and an input to try.

python samples/t5/export.py && aotc bundle samples/t5/bundle.toml
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

LONGEST = 128


class Half(torch.nn.Module):
    """The buffers have the same names in both halves, so that a manifest can share them."""

    def __init__(self, t5: Any) -> None:
        super().__init__()
        self.t5 = t5
        self.register_buffer("memory", torch.zeros(1, LONGEST, t5.config.d_model), persistent=False)
        self.register_buffer("memory_mask", torch.zeros(1, LONGEST, dtype=torch.bool), False)


class Encoder(Half):
    def forward(self, input_ids: Tensor) -> dict[str, Tensor]:
        hidden = self.t5.encoder(input_ids=input_ids).last_hidden_state
        self.memory.index_copy_(1, torch.arange(input_ids.shape[1]), hidden)
        self.memory_mask.copy_(torch.arange(LONGEST) < input_ids.shape[1])
        return {"hidden": hidden}


class Decoder(Half):
    def forward(self, input_ids: Tensor) -> dict[str, Tensor]:
        outputs = self.t5(
            encoder_outputs=(self.memory,),
            attention_mask=self.memory_mask,
            decoder_input_ids=input_ids,
            use_cache=False,
        )
        return {"logits": outputs.logits[:, -1]}


def export(t5: Any, directory: Path) -> None:
    example = (torch.zeros(1, 16, dtype=torch.int64),)
    sizes = ({1: torch.export.Dim("tokens", min=1, max=LONGEST)},)
    for name, half in ("encoder", Encoder), ("decoder", Decoder):
        program = torch.export.export(half(t5).eval(), example, dynamic_shapes=sizes)
        torch.export.save(program, directory / f"{name}.pt2")


def main() -> None:
    parser = argparse.ArgumentParser(description="Exports T5's encoder and decoder.")
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--to", type=Path, default=Path(__file__).parent / "exported")
    options = parser.parse_args()
    options.to.mkdir(parents=True, exist_ok=True)
    t5 = transformers.AutoModelForSeq2SeqLM.from_pretrained(options.model).eval()
    export(t5, options.to)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    tokenizer.save_pretrained(options.to / "tokenizer")
    ids = tokenizer("translate English to German: The house is old.", return_tensors="pt").input_ids
    np.savez(options.to / "inputs.npz", input_ids=ids)


if __name__ == "__main__":
    main()
