"""Builds an architecture, small and with random weights, along with a way to feed it."""

import inspect

import torch
from torch import nn
from torch.utils import _pytree as pytree

from . import own

WORDS = 200
LENGTH = 12

# What a transformers configuration gets, for each of these numbers that it has.
SMALL = {
    WORDS: "vocab_size vocab_size_per_layer_input decoder_vocab_size",
    64: "hidden_size d_model n_embd dim embed_dim embedding_size pooler_hidden_size emb_dim",
    80: "intermediate_size d_ff ffn_dim encoder_ffn_dim decoder_ffn_dim hidden_dim d_inner dff",
    48: "image_size moe_intermediate_size shared_expert_intermediate_size projection_dim",
    16: "head_dim d_kv d_head",
    8: "patch_size rotary_dim",
    4: "num_attention_heads n_head n_heads num_heads encoder_attention_heads "
    "decoder_attention_heads num_experts num_local_experts n_routed_experts",
    2: "num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers "
    "num_decoder_layers num_key_value_heads num_experts_per_tok",
}
SMALL = {name: size for size, names in SMALL.items() for name in names.split()}


def shrunk(config):
    """The options that make a configuration, and those inside it, small."""
    options = {}
    for name, value in config.to_dict().items():
        if name in SMALL and type(value) is int:
            options[name] = SMALL[name]
        elif name.endswith(("_token_id", "_token_index")) and type(value) is int:
            options[name] = min(value, WORDS - 1)
        elif name in config.sub_configs and value is not None:
            inner = getattr(config, name)
            options[name] = shrunk(inner) | {"model_type": inner.model_type}
    return options


def from_transformers(name, **options):
    from transformers import CONFIG_MAPPING, AutoModel

    kind = CONFIG_MAPPING[name]
    is_given = "backbone_config" in options  # The default one would be downloaded.
    config = kind(**shrunk(kind(**options) if is_given else kind()) | options)
    config.use_cache = False
    module = AutoModel.from_config(config)
    takes = inspect.signature(module.forward).parameters
    main = module.main_input_name

    def inputs(batch):
        given = {}
        if "input_ids" in takes and main in ("input_ids", "pixel_values"):
            given["input_ids"] = torch.randint(3, WORDS - 1, (batch, LENGTH))
            if "attention_mask" in takes:
                padding = torch.arange(batch)[:, None]
                given["attention_mask"] = (torch.arange(LENGTH) + padding < LENGTH).long()
        if main == "pixel_values" or "pixel_values" in takes:
            side = getattr(getattr(config, "vision_config", config), "image_size", 64)
            sides = [side, side] if isinstance(side, int) else side
            given["pixel_values"] = torch.randn(batch, 3, *sides)
        if main == "input_values":
            given[main] = torch.randn(batch, 4000)
        if main == "input_features":
            given[main] = torch.randn(batch, config.num_mel_bins, 2 * config.max_source_positions)
        if "decoder_input_ids" in takes:
            given["decoder_input_ids"] = torch.randint(3, WORDS - 1, (batch, 5))
        return given

    return module, inputs


def fed_images(module, shape):
    argument = next(iter(inspect.signature(module.forward).parameters))
    return module, lambda batch: {argument: torch.randn(batch, *shape)}


def from_timm(name, side=64, **options):
    import timm

    config = timm.models.get_pretrained_cfg(name)
    side = options.get("img_size", config.input_size[1] if config.fixed_input_size else side)
    return fed_images(timm.create_model(name, num_classes=10, **options), (3, side, side))


def from_torchvision(name, shape=(3, 64, 64), **options):
    import torchvision

    return fed_images(torchvision.models.get_model(name, num_classes=10, **options), shape)


def from_own(name):
    module = own.MODELS[name]()
    return module, module.inputs


LIBRARIES = {
    "own": from_own,
    "timm": from_timm,
    "torchvision": from_torchvision,
    "transformers": from_transformers,
}


class Flattened(nn.Module):
    """Gives a list of tensors, whatever the module gives."""

    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, inputs):
        return [x for x in pytree.tree_leaves(self.module(**inputs)) if torch.is_tensor(x)]


@torch.no_grad()
def randomize(module, inputs):
    """Initializers leave branches at zero and attention nearly uniform, which would hide faults."""
    for weight in module.parameters():
        if not weight.is_floating_point() or weight.numel() == 0:
            continue
        if weight.squeeze().dim() > 1:
            weight.normal_(0, weight[0].numel() ** -0.5)
        elif weight.min() == weight.max():
            weight.add_(torch.empty_like(weight).uniform_(0.1, 0.4))
    norms = [layer for layer in module.modules() if hasattr(layer, "track_running_stats")]
    if norms:
        for layer in norms:
            layer.momentum, layer.training = 1.0, True
        module(inputs(16))
    return module.eval()


def build(name, options):
    """A module, and a function from a batch size to its one argument. The same on every call."""
    library, _, architecture = name.partition(":")
    torch.manual_seed(0)
    module, inputs = LIBRARIES[library](architecture, **options)
    return randomize(Flattened(module).eval(), inputs), inputs
