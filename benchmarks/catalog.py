"""Published architectures beyond the benchmark's own, at full size and with random weights."""

import argparse
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import zoo


def _classifier(module: torch.nn.Module, resolution: int) -> zoo.Model:
    for weight in module.parameters():
        if weight.dim() > 1 and not weight.any():  # A head of zeros would hide every error.
            torch.nn.init.normal_(weight, std=0.02)
    # With half of its ReLUs off, a deep random network magnifies rounding a hundredfold.
    module = zoo.with_statistics(module, resolution, mean_bias=1)
    argument = next(iter(inspect.signature(module.forward).parameters))
    return zoo.image_model(module, argument, resolution)


def _torchvision(name: str, resolution: int = 224, **options: Any) -> zoo.Model:
    import torchvision

    return _classifier(torchvision.models.get_model(name, **options), resolution)


def _timm(name: str, resolution: int = 224) -> zoo.Model:
    import timm

    return _classifier(timm.create_model(name), resolution)


def _transformer(kind: str, **options: Any) -> Any:
    from transformers import AutoConfig, AutoModel

    return AutoModel.from_config(AutoConfig.for_model(kind, **options))


def _text(kind: str, **options: Any) -> zoo.Model:
    return zoo.text_model(_transformer(kind, **options), 128)


def _image(kind: str, resolution: int, **options: Any) -> zoo.Model:
    return zoo.image_model(_transformer(kind, **options), "pixel_values", resolution)


def _t5_encoder() -> zoo.Model:
    from transformers import T5Config, T5EncoderModel

    return zoo.text_model(T5EncoderModel(T5Config()), 128)


def _wav2vec2() -> zoo.Model:
    def make_inputs(size: zoo.Size) -> zoo.Inputs:
        return {"input_values": torch.randn(size[0], 32_000)}

    return zoo.Model(_transformer("wav2vec2").eval(), make_inputs, (2,), [], (1,), (256,))


_ALBERT_BASE = {"hidden_size": 768, "num_attention_heads": 12, "intermediate_size": 3072}
_PYTHIA_70M = {"hidden_size": 512, "num_hidden_layers": 6, "num_attention_heads": 8}
_PYTHIA_70M |= {"intermediate_size": 2048, "vocab_size": 50304}

_MAKERS: dict[str, Callable[[], zoo.Model]] = {
    **{
        name: partial(_torchvision, name)
        for name in [
            "densenet121",
            "efficientnet_b0",
            "mnasnet1_0",
            "regnet_y_800mf",
            "resnet34",
            "resnet152",
            "resnext50_32x4d",
            "shufflenet_v2_x1_0",
            "squeezenet1_1",
            "vgg11",
        ]
    },
    "efficientnet_v2_s": partial(_torchvision, "efficientnet_v2_s", 384),
    "googlenet": partial(_torchvision, "googlenet", aux_logits=False, init_weights=False),
    "inception_v3": partial(
        _torchvision, "inception_v3", 299, aux_logits=False, init_weights=False
    ),
    "lraspp": partial(_torchvision, "lraspp_mobilenet_v3_large", 512, weights_backbone=None),
    "cspdarknet53": partial(_timm, "cspdarknet53", 256),
    "deit_small": partial(_timm, "deit_small_patch16_224"),
    "ghostnet": partial(_timm, "ghostnet_100"),
    "mixer_s16": partial(_timm, "mixer_s16_224"),
    "mobilevit_s": partial(_timm, "mobilevit_s", 256),
    "poolformer_s12": partial(_timm, "poolformer_s12"),
    "swin_tiny": partial(_timm, "swin_tiny_patch4_window7_224"),
    "albert": partial(_text, "albert", **_ALBERT_BASE),
    "electra_small": partial(_text, "electra"),
    "pythia_70m": partial(_text, "gpt_neox", **_PYTHIA_70M),
    "t5_encoder": _t5_encoder,
    "clip_vision": partial(_image, "clip_vision_model", 224),
    "segformer_b0": partial(_image, "segformer", 512),
    "wav2vec2": _wav2vec2,
}

NAMES = list(_MAKERS)


def checked_name(name: str) -> str:
    """The type of a command's argument that names a model."""
    if name not in (*zoo.NAMES, *NAMES):
        raise argparse.ArgumentTypeError(f"there is no model {name}")
    return name


def load(name: str) -> zoo.Model:
    """Builds one of these, or one of the benchmark's own; weights are the same on every call."""
    if name not in _MAKERS:
        return zoo.load(name)
    torch.manual_seed(0)
    return _MAKERS[name]()
