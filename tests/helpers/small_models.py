"""Small models with random weights, and ways to generate with them."""

import importlib.util
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from torch.export import Dim

ROOT = Path(__file__).parents[2]
SIZES = {
    "vocab_size": 97,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 64,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
    # Large enough that positions and masks matter.
    "initializer_range": 0.3,
}


def sample(path):
    spec = importlib.util.spec_from_file_location(Path(path).stem, ROOT / "samples" / path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def save(module, path, *example, dynamic=True):
    """The first dimension of the first input is dynamic."""
    sizes = [{0: Dim("rows", max=64)}] + [None] * (len(example) - 1) if dynamic else None
    torch.export.save(torch.export.export(module, example, dynamic_shapes=sizes), path)


def causal_model(family, without=(), **options):
    torch.manual_seed(0)
    sizes = {name: size for name, size in (SIZES | options).items() if name not in without}
    config = transformers.AutoConfig.for_model(family, **sizes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def greedy(model, prompt, count):
    """What transformers generates."""
    ids = torch.tensor([prompt])
    made = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=count,
        do_sample=False,
        eos_token_id=[],
        pad_token_id=0,
    )
    return made[0, len(prompt) :].tolist()


def feed(session, entry, tokens, position):
    return torch.as_tensor(session.run(entry, np.array([tokens]), np.array([position]))["logits"])


def assert_decodes_as(model, artifact, length=24, tolerance=1e-4):
    """Two pieces of a prompt, and then a token at a time."""
    ids = torch.randint(3, 97, (length,), generator=torch.Generator().manual_seed(1)).tolist()
    with torch.no_grad():
        expected = model(torch.tensor([ids])).logits.float()
    chat, position = artifact.session(), 0
    for count in [9, 1, 7] + [1] * (length - 17):
        entry = "prefill" if position < 17 else "decode"
        logits = feed(chat, entry, ids[position : position + count], position)
        position += count
        wanted = expected[:, position - 1 : position]
        torch.testing.assert_close(logits, wanted, rtol=0, atol=tolerance * expected.abs().max())


def assert_batches_as_alone(model, artifact, count=7, longest=12):
    """Requests arrive while others run, and there are too few blocks for all of them."""
    engine = sample("continuous_batching.py").Engine(artifact, budget=9)
    random = np.random.default_rng(0)
    requests, most = [], 0
    while len(requests) < count or not engine.is_idle:
        if len(requests) < count:
            prompt = random.integers(3, 97, random.integers(1, 14)).tolist()
            requests.append(engine.submit(prompt, int(random.integers(longest // 2, longest))))
        engine.step()
        most = max(most, len(engine.running))
    assert most > 2 and engine.preemptions > 0
    for request in requests:
        assert request.output == greedy(model, request.prompt, request.limit)
