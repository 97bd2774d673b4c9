"""Writes artifacts for every later loader to run, with eager's results for them.

Run it once for each folder, and never again: python -m tests.compatibility.make FOLDER
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import nn
from torch.export import Dim

import aotc
import aotc.ops

MANIFEST = """
files = ["notes.txt"]
shared-state = ["total"]
format = "unpacked"

[entries.step]
archive = "step.pt2"
variants = [{ x = [2, 8] }]

[entries.peek]
archive = ["peek.pt2", "peek_twice.pt2"]

[labels]
team = "ranking"
"""


class Step(nn.Module):
    """Has state, and writes to an input."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 4)
        self.register_buffer("total", torch.arange(4.0))

    def forward(self, x, count):
        y = self.linear(x).tanh()
        self.total.add_(y.sum(0))
        count.add_(1)
        return {"y": y + self.total}


class Peek(nn.Module):
    def __init__(self, times):
        super().__init__()
        self.times = times
        self.register_buffer("total", torch.arange(4.0))

    def forward(self, x):
        return x * self.total * self.times


class Encoder(nn.Module):
    """Has a lookup that can fail, a convolution, attention and products."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(11, 16)
        self.conv = nn.Conv1d(16, 16, 3, padding=1)
        self.qkv = nn.Linear(16, 48)
        self.norm = nn.LayerNorm(16)

    def forward(self, ids):
        x = self.conv(self.embedding(ids).transpose(1, 2)).transpose(1, 2).relu()
        attended = nn.functional.scaled_dot_product_attention(*self.qkv(x)[:, None].chunk(3, -1))
        return self.norm(x + attended[:, 0])


class Control(nn.Module):
    """Has a branch, a size that depends on data, a scalar argument and random numbers."""

    def forward(self, x, scale: int):
        y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)) * scale
        return y[x > 0], torch.rand_like(x)


class Foreign(nn.Module):
    def forward(self, x):
        return torch.fft.rfft(x * 2, n=6, norm="ortho").abs() + 1


class Powers(nn.Module):
    """Has a size that is a power of another, and arguments with defaults."""

    def forward(self, x, shift=1, gain=2):
        return x.sum() * gain + shift + torch.arange(torch.sym_int(x.shape[0] ** 1.5))


class Blank(nn.Module):
    """Reads state that starts as zeros, so its test starts from noise."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        y = x * self.total
        self.total.add_(x.sum(0))
        return y


def save(module, path, *example, **options):
    sizes = [{0: Dim("rows", max=64)}] + [None] * (len(example) - 1)
    options.setdefault("dynamic_shapes", sizes)
    torch.export.save(torch.export.export(module.eval(), example, **options), path)


def run(*arguments):
    subprocess.run([Path(sys.executable).parent / "aotc", *arguments], check=True)


def make_stateful(folder):
    step, x, count = Step(), torch.randn(5, 8), torch.zeros(1, dtype=torch.int64)
    save(step, "step.pt2", x, count)
    save(Peek(1), "peek.pt2", torch.randn(3, 4))
    save(Peek(2), "peek_twice.pt2", torch.randn(3, 4))
    Path("notes.txt").write_text("An extra file.\n")
    Path("bundle.toml").write_text(MANIFEST)
    run("export", "step.pt2", "--embed-test", "-o", folder / "state.so")
    run("bundle", "bundle.toml", "-o", folder / "bundle.aotc")
    first, second = step(x, count)["y"], step(x[:2], count)["y"]
    return {"step.x": x, "step.first": first, "step.second": second, "step.total": step.total}


def make_encoders(folder):
    encoder, other, ids = Encoder(), Encoder(), torch.randint(11, (3, 7))
    save(encoder, "encoder.pt2", ids)
    run("export", "encoder.pt2", "--compress", "-o", folder / "compressed.so")
    run("export", "encoder.pt2", "--weights", "external", "-o", folder / "external.so")
    cuda = "--device", "cuda", "--target", "sm_80"
    run("export", "encoder.pt2", *cuda, "-o", folder / "cuda.so")
    safetensors.torch.save_file(other.state_dict(), folder / "other.safetensors")
    return {"encoder.ids": ids, "encoder.y": encoder(ids), "encoder.other": other(ids)}


def make_quantized(folder):
    """The weights lie on the grid of each scheme, so that eager's results are the exact ones."""
    values = {"linear.x": torch.randn(3, 64)}
    for bits, (low, high) in {8: (-127, 127), 4: (-8, 7)}.items():
        linear = nn.Linear(64, 24)
        linear.weight.copy_(torch.randint(low, high + 1, (24, 64)) / 128)
        linear.weight[:, 0::16], linear.weight[:, 1::16] = low / 128, high / 128
        save(linear, "linear.pt2", values["linear.x"])
        quantize = "--quantize", f"int{bits}-weights"
        run("export", "linear.pt2", *quantize, "-o", folder / f"int{bits}.so")
        values[f"linear.int{bits}"] = linear(values["linear.x"])
    return values


def make_others(folder):
    x = torch.randn(5, 4)
    save(Control(), "control.pt2", x, 3, dynamic_shapes=[{0: Dim("rows")}, Dim.DYNAMIC])
    run("export", "control.pt2", "-o", folder / "control.so")
    save(Foreign(), "foreign.pt2", x)
    run("export", "foreign.pt2", "--allow-fallback", "-o", folder / "foreign.so")
    graph = torch.fx.symbolic_trace(lambda a, b: (a.add_(b).t(), (a @ b.t()).softmax(-1)))
    example = [x.clone(), x.clone()]
    aotc.standalone_compile(graph, example, dynamic_shapes="from_example_inputs").save(
        path=folder / "graph.so"
    )
    return {"x": x}


def make_saved_parts(folder):
    """A checkpoint has each expert apart, where the model has them stacked."""
    import transformers

    sizes = {"vocab_size": 16, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1, "num_local_experts": 2}
    config = transformers.MixtralConfig(**sizes, **heads, use_cache=False)
    first, other = (transformers.MixtralModel(config).eval() for _ in range(2))
    ids = torch.tensor([[3, 9, 4]])
    aotc.compile(first, (ids,), target="x86-64-v3").save(path=folder / "experts.so")
    other.save_pretrained("other")
    shutil.copyfile("other/model.safetensors", folder / "experts.safetensors")
    return {"experts.ids": ids, "experts.other": other(ids).last_hidden_state}


def make_later_fields(folder):
    x, ids = torch.randn(9, 4), torch.randint(11, (3, 7))
    rows = {"x": {0: Dim.DYNAMIC}, "shift": None, "gain": None}
    model = aotc.compile(Powers(), (x, 1, 3), dynamic_shapes=rows, target="x86-64-v3")
    model.save(path=folder / "powers.so")
    save(Blank(), "blank.pt2", x)
    run("export", "blank.pt2", "--embed-test", "--target", "x86-64-v3", "-o", folder / "blank.so")
    graph = torch.fx.symbolic_trace(lambda a: (a + torch.rand_like(a),))
    aotc.standalone_compile(graph, [x], dynamic_shapes="from_example_inputs").save(
        path=folder / "seeded.so"
    )
    encoder = Encoder()
    save(encoder, "encoder.pt2", ids)
    cuda = "--device", "cuda", "--target", "sm_80"
    run("export", "encoder.pt2", *cuda, "--compress", "-o", folder / "libraries.so")
    return {"x": x, "encoder.ids": ids, "encoder.y": encoder(ids)}


def make_staged(folder):
    """The image is made within, so that the files stay small."""
    layers = [nn.Upsample(scale_factor=24), nn.Conv2d(4, 64, 1), nn.ReLU()]
    layers += [nn.Conv2d(64, 64, 3, padding=1, groups=64), nn.Conv2d(64, 2, 1, stride=25)]
    module, x = nn.Sequential(*layers).eval(), torch.randn(1, 4, 4, 4)
    aotc.compile(module, (x,), target="x86-64-v3").save(path=folder / "staged.so")
    return {"x": x, "y": module(x)}


def make_dot_products(folder):
    """Its code chooses among microkernels, and one of its weights is of float8."""

    class Narrow(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("codes", torch.randint(-128, 128, (24, 16), dtype=torch.int8))
            self.register_buffer("bias", torch.randn(16).to(torch.float8_e4m3fn))

        def forward(self, x):
            return torch._int_mm(x, self.codes) + self.bias.float()

    module, x = Narrow(), torch.randint(-128, 128, (3, 24), dtype=torch.int8)
    aotc.compile(module, (x,), target="x86-64-v3").save(path=folder / "narrow.so")
    safetensors.torch.save_file(module.state_dict(), folder / "narrow.safetensors")
    return {"x": x, "y": module(x)}


def make_paged(folder):
    """Its state's size is chosen when it is loaded."""
    import transformers

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=8, num_hidden_layers=1, **sizes)
    model, ids = transformers.LlamaForCausalLM(config).eval(), torch.tensor([3, 5, 1, 7, 2, 4])
    options = {"capacity": 8, "blocks": 2, "block_size": 4, "source_info": False}
    aotc.compile_decoder(model, **options, target="x86-64-v3", output=folder / "paged.so")
    return {"ids": ids, "logits": model(ids[None]).logits[:, -1]}


def make_transforms(folder):
    class Filter(nn.Module):
        def forward(self, x):
            return torch.fft.irfft(torch.fft.rfft(x) * 1j)

    x = torch.randn(3, 8)
    aotc.compile(Filter(), (x,), device="cuda", target="sm_80", output=folder / "filter.so")
    return {"x": x, "y": Filter()(x)}


def make_extended_matmuls(folder):
    """Its numbers are such that 8 bits hold them, so eager gives its results."""

    class Products(nn.Module):
        def __init__(self):
            super().__init__()
            self.floats, self.kept = nn.Linear(16, 16), nn.Linear(16, 16).half()
            self.floats.weight.copy_(torch.randint(-7, 8, (16, 16)).fill_diagonal_(7) / 8)
            self.register_buffer("codes", torch.randint(-128, 128, (16, 16), dtype=torch.int8))

        def forward(self, x):
            activated = nn.functional.gelu(self.kept(x.half()), approximate="tanh")
            return self.floats(x), torch._int_mm(x.to(torch.int8), self.codes), activated

    module, x = Products(), torch.randint(-7, 8, (17, 16)).float()
    x[:, 0] = 7
    options = {"device": "cuda", "target": "sm_89", "quantize": "fp8", "keep_float32": ["kept"]}
    aotc.compile(module, (x,), **options, compress=True, output=folder / "products.so")
    return {"x": x} | dict(zip(["float8", "int8", "gelu"], module(x), strict=True))


def make_tuned(folder):
    """It offers attention to cuDNN, and has the choices of a warm-up on the emulator."""
    from ..cuda import emulated

    class Attend(nn.Module):
        def forward(self, x):
            return nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)

    emulated.install()["library_microseconds"] = 1
    x = torch.randn(1, 2, 128, 8).half()
    sizes = ({2: Dim.DYNAMIC},)
    model = aotc.compile(Attend(), (x,), dynamic_shapes=sizes, device="cuda", target="sm_80")
    model.warm_up(x)
    model.save(path=folder / "tuned.so")
    return {"x": x, "y": Attend()(x)}


MAKERS = {
    "format1": [make_stateful, make_encoders, make_quantized, make_others],
    "format1-additions": [make_saved_parts, make_later_fields],
    "format1-thread-scratch": [make_staged],
    "format1-cpu-features": [make_dot_products],
    "format1-blocks": [make_paged],
    "format1-cuda-attention": [make_tuned],
    "format1-cuda-fourier": [make_transforms],
    "format1-cuda-extended-matmul": [make_extended_matmuls],
}


def main(folder):
    folder.mkdir()
    torch.manual_seed(0)
    values = {}
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        os.chdir(scratch)
        for make in MAKERS[folder.name]:
            values |= make(folder)
    np.savez(folder / "values.npz", **{name: x.detach().numpy() for name, x in values.items()})


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
