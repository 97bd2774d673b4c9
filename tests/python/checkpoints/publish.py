"""Writes small quantized checkpoints with the formats' own libraries: publish.py FOLDER [--large]

Beside each is NAME.floats, with the weights that the same library makes of it. The libraries are
in build-checkpoints. Only this process imports them, so the tests show that aotc needs none.
With --large it writes others, of 30 to 100 MB, which have no floats.
"""

import functools
import importlib.util
import itertools
import json
import shutil
import sys
import tempfile
import types
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import nn

from small_models import causal_model

SIZES = {"vocab_size": 128, "hidden_size": 128, "intermediate_size": 256, "head_dim": 32}
SIZES |= {"num_hidden_layers": 1, "initializer_range": 0.1}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
UNQUANTIZED = "embed", "lm_head", "wte", "wpe", "gate.weight", "router", "bias"


def skip_package_code(*packages):
    """These import their models, which are written for transformers 4."""
    for name in packages:
        if name not in sys.modules:
            sys.modules[name] = importlib.util.module_from_spec(importlib.util.find_spec(name))


def linear_of(weight):
    layer = nn.Linear(*weight.shape[::-1], bias=False, dtype=weight.dtype)
    layer.weight.data = weight.clone()
    return layer


def group_terms(weight, groups, bits, sym):
    """The scales and the zeros, as [outputs, groups]."""
    skip_package_code("auto_gptq")
    from auto_gptq.quantization.quantizer import Quantizer

    quantizer, terms = Quantizer(), []
    quantizer.configure(bits, perchannel=True, sym=sym)
    rounded = weight.float().clone()
    for group in range(groups.max() + 1):
        quantizer.find_params(rounded[:, groups == group], weight=True)
        quantizer.scale = quantizer.scale.half().float()
        rounded[:, groups == group] = quantizer.quantize(rounded[:, groups == group])
        terms.append((quantizer.scale, quantizer.zero))
    return rounded, *(torch.cat(same, 1) for same in zip(*terms, strict=True))


# Each format gives its config, and a function from a weight and its name to its tensors and floats.


def gptq(bits, group_size, sym=True, desc_act=False, version="gptq"):
    def quantize(weight, name):
        skip_package_code("auto_gptq")
        from auto_gptq.nn_modules.qlinear.qlinear_cuda import QuantLinear

        outputs, inputs = weight.shape
        layer = QuantLinear(bits, group_size, inputs, outputs, bias=False)
        # The two layers of an expert that share an input have one order, which follows from that.
        seed = sum(name.replace("w3", "w1").encode())
        order = torch.randperm(inputs, generator=torch.Generator().manual_seed(seed))
        groups = layer.g_idx[order] if desc_act else layer.g_idx
        rounded, scales, zeros = group_terms(weight, groups, bits, sym)
        layer.pack(linear_of(rounded), scales, zeros, groups)
        floats = layer(torch.eye(inputs)).T
        tensors = layer.state_dict() | {"scales": layer.scales.half()}
        if version == "gptq_v2":
            # As GPTQModel converts them, which has no wheel and so is not installed.
            tensors["qzeros"] = layer.qzeros + {4: 0x11111111, 8: 0x01010101}[bits]
        return tensors, floats

    settings = {"bits": bits, "group_size": group_size, "sym": sym, "desc_act": desc_act}
    return {"quant_method": "gptq", "checkpoint_format": version, **settings}, quantize


def awq(group_size):
    def quantize(weight, _):
        skip_package_code("awq", "awq.modules.linear")
        from awq.modules.linear.gemm import WQLinear_GEMM
        from awq.utils.packing_utils import dequantize_gemm

        groups = torch.arange(weight.shape[1]) // group_size
        rounded, scales, zeros = group_terms(weight, groups, 4, sym=False)
        terms = {"scales": scales.T.contiguous(), "zeros": zeros.T.contiguous()}
        layer = WQLinear_GEMM.from_linear(linear_of(rounded), 4, group_size, **terms)
        floats = dequantize_gemm(layer.qweight, layer.qzeros, layer.scales.float(), 4, group_size)
        return layer.state_dict(), floats.T

    settings = {"bits": 4, "group_size": group_size, "zero_point": True, "version": "gemm"}
    return {"quant_method": "awq", **settings}, quantize


def compressed(preset, **changes):
    import compressed_tensors as library
    from compressed_tensors import quantization
    from compressed_tensors.quantization.utils import calculate_qparams

    scheme = quantization.preset_name_to_scheme(preset, ["Linear"])
    args = scheme.weights = quantization.QuantizationArgs(**scheme.weights.model_dump() | changes)
    config = quantization.QuantizationConfig(config_groups={"group_0": scheme})

    def compress(weight):
        model = nn.Sequential(linear_of(weight))
        quantization.apply_quantization_config(model, config, show_progress=False)
        layer, grid = model[0], (*model[0].weight_scale.shape, 1)[:2]
        block = args.block_structure or (weight.shape[0] // grid[0], weight.shape[1] // grid[1])
        pool = functools.partial(nn.functional.max_pool2d, kernel_size=block, ceil_mode=True)
        scale, zero = calculate_qparams(-pool(-weight[None])[0], pool(weight[None])[0], args)
        for name, x in layer.named_parameters():
            own = {"weight": weight, "weight_scale": scale, "weight_zero_point": zero}
            x.data = own.get(name, torch.ones_like(x)).reshape(x.shape).to(x.dtype)
        compressor = library.ModelCompressor.from_pretrained_model(model)
        compressor.compress_model(model)
        return model, compressor

    def quantize(weight, _):
        model, compressor = compress(weight)
        tensors = {name: x.clone() for name, x in model[0].state_dict().items()}
        if model[0].weight_scale.is_floating_point():
            model[0].weight_scale.data = model[0].weight_scale.float()
        compressor.decompress_model(model)
        return tensors, model[0].weight.data

    with tempfile.TemporaryDirectory() as folder:
        compress(torch.ones(128, 128))[1].update_config(folder)
        return json.loads(Path(folder, "config.json").read_text())["quantization_config"], quantize


def fp8(block):
    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    owner = types.SimpleNamespace(quantization_config=FineGrainedFP8Config(weight_block_size=block))

    def quantize(weight, _):
        tensors = Fp8Quantize(owner).convert({"x.weight": weight})
        tensors = {name.removeprefix("x."): x for name, x in tensors.items()}
        return tensors, Fp8Dequantize(owner).convert(tensors)["weight"]

    return owner.quantization_config.to_dict(), quantize


def mxfp4_experts(tensors, floats):
    """transformers rounds them only with kernels for a GPU, so torchao does that."""
    from torchao.prototype.mx_formats.mx_tensor import to_mx
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    for name in [name for name, x in tensors.items() if x.dim() == 3]:
        scales, codes = to_mx(tensors.pop(name).mT.contiguous(), torch.float4_e2m1fn_x2, 32)
        scales = scales.view(torch.uint8).reshape(*codes.shape[:2], -1)
        blocks = codes.view(torch.uint8).unflatten(-1, (-1, 16))
        tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        floats[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)


def scaled_activations(tensors, floats):
    """AWQ divides an activation function's results, if no layer before it can take the scales."""
    path = "gpt_neox.layers.0.mlp"
    tensors[f"{path}.act.scales"] = scales = (torch.rand(256) + 0.5).half()
    floats[f"{path}.dense_4h_to_h.weight"] /= scales


def write(folder, form, family="llama", shards=1, finish=None, skipped=(), **sizes):
    config, quantize = form
    dtype = torch.float16 if config["quant_method"] in ("gptq", "awq") else torch.bfloat16
    model = causal_model(family, **SIZES | sizes)
    for name, x in model.named_parameters():
        if name.endswith("bias"):
            x.data.normal_(std=0.1)
    reference = folder.with_name(f"{folder.name}.floats")
    model.to(dtype).save_pretrained(reference)
    model.save_pretrained(folder)
    tensors = load_file(folder / "model.safetensors")
    floats = {name: x.float() for name, x in tensors.items()}
    for name, x in list(tensors.items()):
        if quantize and x.dim() == 2 and not any(word in name for word in (*UNQUANTIZED, *skipped)):
            turned = torch.t if family == "gpt2" else torch.clone
            own, rounded = quantize(turned(tensors.pop(name)), name)
            tensors |= {name.removesuffix("weight") + key: x for key, x in own.items()}
            floats[name] = turned(rounded).float()
    if finish:
        finish(tensors, floats)

    def save(some, path):
        save_file({name: x.contiguous() for name, x in some.items()}, path, {"format": "pt"})

    save(floats, reference / "model.safetensors")
    (folder / "model.safetensors").unlink()
    files = [f"part{i}.safetensors" for i in range(shards)] if shards > 1 else ["model.safetensors"]
    places = {name: files[i % shards] for i, name in enumerate(tensors)}
    for file in files:
        save({name: x for name, x in tensors.items() if places[name] == file}, folder / file)
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    settings = json.loads((folder / "config.json").read_text()) | {"quantization_config": config}
    (folder / "config.json").write_text(json.dumps(settings))


CASES = {
    "gptq": lambda x: write(x, gptq(4, 32), shards=3, skipped=["k_proj"], tie_word_embeddings=True),
    "gptq-retrained": lambda x: write(
        x, gptq(4, 32), skipped=["k_proj"], tie_word_embeddings=True, initializer_range=0.2
    ),
    "gptq-desc_act": lambda x: write(x, gptq(4, 32, sym=False, desc_act=True)),
    "gptq-v2": lambda x: write(x, gptq(4, 16, sym=False, version="gptq_v2")),
    "gptq-8": lambda x: write(x, gptq(8, 128, sym=False), intermediate_size=320),
    "gptq-channels": lambda x: write(x, gptq(4, -1)),
    "gptq-conv1d": lambda x: write(x, gptq(4, 64, desc_act=True), "gpt2"),
    "gptq-experts": lambda x: write(x, gptq(4, 64, desc_act=True), "mixtral", num_local_experts=4),
    "awq": lambda x: write(x, awq(64), "qwen2"),
    "awq-activations": lambda x: write(x, awq(128), "gpt_neox", finish=scaled_activations),
    "awq-experts": lambda x: write(x, awq(32), "qwen3_moe", **EXPERTS),
    "packed": lambda x: write(x, compressed("W4A16", group_size=32)),
    "packed-zeros": lambda x: write(x, compressed("W4A16_ASYM")),
    "packed-8": lambda x: write(x, compressed("W8A16")),
    "packed-experts": lambda x: write(x, compressed("W4A16"), "qwen3_moe", **EXPERTS),
    "int8": lambda x: write(x, compressed("W8A8")),
    "int8-zeros": lambda x: write(x, compressed("W8A8", symmetric=False)),
    "float8-tensors": lambda x: write(x, compressed("FP8"), "qwen3_moe", **EXPERTS),
    "float8-channels": lambda x: write(x, compressed("FP8_DYNAMIC")),
    "float8-blocks": lambda x: write(x, compressed("FP8_BLOCK"), intermediate_size=192),
    "float4": lambda x: write(x, compressed("MXFP4A16")),
    "fp8-tensors": lambda x: write(x, fp8(None)),
    "fp8-experts": lambda x: write(x, fp8((128, 128)), "qwen3_moe", skipped=["attn"], **EXPERTS),
    "mxfp4": lambda x: write(
        x, ({"quant_method": "mxfp4"}, None), "gpt_oss", finish=mxfp4_experts, num_local_experts=4
    ),
}


def write_large(folder, form, family="llama", layers=4, **options):
    """Its later layers have the first one's tensors, since the libraries take seconds for each."""
    write(folder, form, family, **LARGE_SIZES | options)
    shutil.rmtree(folder.with_name(f"{folder.name}.floats"))
    tensors = load_file(folder / "model.safetensors")
    for (name, x), layer in itertools.product(list(tensors.items()), range(layers)):
        tensors[name.replace("layers.0.", f"layers.{layer}.")] = x.clone()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    settings = json.loads((folder / "config.json").read_text()) | {"num_hidden_layers": layers}
    if "layer_types" in settings:
        settings["layer_types"] *= layers
    (folder / "config.json").write_text(json.dumps(settings))


LARGE_SIZES = {"vocab_size": 4096, "hidden_size": 1024, "intermediate_size": 2816, "head_dim": 64}
LARGE_SIZES |= {"num_attention_heads": 16, "num_key_value_heads": 4}
TIED = {"tie_word_embeddings": True}
MANY = {"num_experts": 20, "num_experts_per_tok": 2, "moe_intermediate_size": 256, "layers": 3}
LARGE_CASES = {
    "gptq": lambda x: write_large(x, gptq(4, 128)),
    "gptq-32-desc_act": lambda x: write_large(x, gptq(4, 32, sym=False, desc_act=True), **TIED),
    "gptq-8": lambda x: write_large(x, gptq(8, 128), **TIED),
    "awq": lambda x: write_large(x, awq(128), "qwen2", **TIED),
    "packed": lambda x: write_large(x, compressed("W4A16"), **TIED),
    "packed-32-zeros": lambda x: write_large(x, compressed("W4A16_ASYM", group_size=32)),
    "packed-experts": lambda x: write_large(x, compressed("W4A16"), "qwen3_moe", **MANY),
    "int8": lambda x: write_large(x, compressed("W8A8")),
    "float8-channels": lambda x: write_large(x, compressed("FP8_DYNAMIC"), **TIED),
    "float4": lambda x: write_large(x, compressed("MXFP4A16"), **TIED),
    "fp8": lambda x: write_large(x, fp8((128, 128))),
    "mxfp4": lambda x: write_large(
        x,
        ({"quant_method": "mxfp4"}, None),
        "gpt_oss",
        layers=2,
        finish=mxfp4_experts,
        num_local_experts=8,
        intermediate_size=1024,
    ),
}

if __name__ == "__main__":
    torch.set_grad_enabled(False)
    for case, make in (LARGE_CASES if "--large" in sys.argv[2:] else CASES).items():
        make(Path(sys.argv[1], case))
