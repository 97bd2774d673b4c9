"""What each page's examples take for granted, beyond the files of the `folder` fixture.

A stage writes files to the current folder, and returns the variables that Python examples use.
"""

import shutil
import warnings
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import torch.distributed as dist
from torch.export import Dim

import aotc

from .pages import ROOT

FEATURES = "std::vector<float> features(32, 0.5F);"
IDS = "int64_t numbers[] = {1, 2, 3}; const auto ids = aotc::Tensor::view(numbers, {1, 3});"
# Not a real torch::nn module, whose headers take much longer to compile.
NET = """
struct Net {
  Net* operator->() { return this; }
  void eval() {}
  at::Tensor forward(const at::Tensor& image, const at::Tensor& mask) { return image.mul(mask); }
};
const at::Tensor image = at::ones({2, 4}), mask = at::ones({2, 4});
"""

# The variables of C and C++ examples, by page and kind.
DECLARATIONS = {
    ("README.md", "cpp"): FEATURES,
    ("docs/api.md", "c"): "float features[32] = {0};",
    ("docs/api.md", "cpp"): FEATURES + "const auto token = aotc::Tensor::scalar(int64_t{7});",
    ("docs/bundles.md", "cpp"): IDS + "const auto tokens = ids;",
    ("docs/cuda.md", "cpp"): "int64_t* deviceIds = nullptr; void* stream = nullptr;",
    ("docs/libtorch.md", "torch"): NET,
}


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = torch.nn.Linear(16, 32)
        self.classifier = torch.nn.Linear(32, 4)

    def forward(self, x, mask=None):
        return self.classifier(self.hidden(x if mask is None else x * mask).relu())


class Chat(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.zeros(4))

    def forward(self, token):
        return self.cache.add_(token) * 2


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("memory", torch.zeros(()))

    def forward(self, input_ids):
        return self.memory.copy_(input_ids.sum()) + 1


class Decoder(Encoder):
    def forward(self, tokens):
        return {"logits": tokens * self.memory}


class Learner(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.head = torch.nn.Linear(3, 3)

    def forward(self, ids, targets):
        return (self.head(ids.float()) - targets).square().mean()


class Shard(torch.nn.Module):
    def forward(self, x):
        total = x * 2
        dist.all_reduce(total)
        return total


class Shifter(torch.nn.Module):
    def forward(self, x):
        y = x + 1
        torch.ops.my.shift_(y)
        return y


def save(module, path, *example, **options):
    torch.export.save(torch.export.export(module, example, **options), path)


def plain():
    return {"module": Classifier().eval(), "x": torch.randn(2, 16), "mask": torch.ones(2, 16)}


def api():
    aotc.compile(Chat(), (torch.tensor(1),), output="chat.so")
    weights = torch.export.load("model.pt2").state_dict
    safetensors.torch.save_file(dict(weights), "hourly.safetensors")
    return plain()


def bundles():
    sizes = [{0: Dim("batch"), 1: Dim("length")}]
    ids = torch.ones(2, 4, dtype=torch.int64)
    save(Encoder(), "encoder.pt2", ids, dynamic_shapes=sizes)
    save(Decoder(), "decoder.pt2", ids, dynamic_shapes=sizes)
    np.savez("in.npz", input_ids=ids.numpy())
    Path("tokenizer.json").write_text("{}")
    for rank in 0, 1:
        shutil.copy("model.pt2", f"shard{rank}.pt2")
    return {}


def cli():
    save(Classifier(), "model.pt2", torch.ones(2, 16))
    shutil.copy("model.pt2", "decoder.pt2")
    np.savez("in.npz", x=np.ones((2, 16), np.float32))
    return {}


def decoders():
    return {
        "query": torch.randn(3, 4, 8),
        "key": torch.randn(3, 2, 8),
        "value": torch.randn(3, 2, 8),
        "keys": torch.zeros(2, 4, 2, 8),
        "values": torch.zeros(2, 4, 2, 8),
        "slot_mapping": torch.tensor([4, 5, 6]),
        "block_table": torch.tensor([[1, 0]]),
        "seq_lens": torch.tensor([3]),
        "query_start_loc": torch.tensor([0, 3]),
    }


def developing():
    Path("build").symlink_to(ROOT / "build")
    return {}


def libtorch():
    with warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated.
        torch.jit._script.script(torch.nn.Linear(16, 4)).save("legacy.pt")
    np.savez("example.npz", input=np.ones((2, 16), np.float32))
    library = ROOT / "build/tests/e2e/foreign/libtest_operators.so"
    shutil.copy(library, "libmy_ops.so")
    with torch.library._scoped_library("my", "FRAGMENT") as operators:
        operators.define(
            "shift_(Tensor(a!) x, float step=0.5) -> ()", tags=[torch.Tag.needs_contiguous_strides]
        )
        operators.impl("shift_", lambda x, step=0.5: None, "Meta")
        save(Shifter(), "shift.pt2", torch.ones(4))
    return {}


def pytorch():
    ids = torch.ones(1, 3, dtype=torch.int64)
    x = torch.randn(2, 16)
    return plain() | {
        "gm": torch.fx.symbolic_trace(lambda x: x.relu() + 1),
        "example_inputs": [x],
        "learner": Learner(),
        "ids": ids,
        "targets": ids.clone(),
    }


def serving():
    return {"shards": [Shard(), Shard()], "example": (torch.ones(4),)}


STAGES = {
    "docs/api.md": api,
    "docs/bundles.md": bundles,
    "docs/cli.md": cli,
    "docs/decoders.md": decoders,
    "docs/developing.md": developing,
    "docs/libtorch.md": libtorch,
    "docs/pytorch.md": pytorch,
    "docs/serving.md": serving,
}


def set_stage(page):
    return {"aotc": aotc, "np": np, "torch": torch} | STAGES.get(page, plain)()
