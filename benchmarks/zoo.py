"""The models that the benchmark measures and the model tests check.

Each comes at full size, pretrained where weights are published, and in a small
configuration with random weights.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

Inputs = dict[str, torch.Tensor]
Size = tuple[int, ...]


@dataclass(frozen=True)
class Model:
    """A module and the way to feed it. A size is (batch,) or (batch, length)."""

    module: nn.Module
    make_inputs: Callable[[Size], Inputs]
    example_size: Size
    other_sizes: list[Size]
    bench_size: Size
    max_size: Size

    def export(self) -> torch.export.ExportedProgram:
        """Exports with every dimension of a size left dynamic, and no decomposition."""
        inputs = self.make_inputs(self.example_size)
        dims = {i: torch.export.Dim(f"d{i}", max=most) for i, most in enumerate(self.max_size)}
        shapes = dict.fromkeys(inputs, dims)
        return torch.export.export(self.module, (), inputs, dynamic_shapes=shapes)


def with_statistics(module: nn.Module, resolution: int, mean_bias: float = 0) -> nn.Module:
    """Gives random batch norms real statistics, so that activations neither vanish nor explode."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
            nn.init.uniform_(layer.weight, 0.5, 1.5)
            nn.init.uniform_(layer.bias, mean_bias - 0.3, mean_bias + 0.3)
    with torch.no_grad():
        module.train()(torch.randn(8, 3, resolution, resolution))
    return module


def image_model(module: nn.Module, argument: str, resolution: int) -> Model:
    def make_inputs(size: Size) -> Inputs:
        return {argument: torch.randn(size[0], 3, resolution, resolution)}

    return Model(module.eval(), make_inputs, (2,), [(1,), (3,), (5,)], (1,), (256,))


def text_model(module: Any, bench_length: int) -> Model:
    def make_inputs(size: Size) -> Inputs:
        batch, length = size
        mask = torch.ones(size, dtype=torch.int64)
        for row in range(1, batch):
            mask[row, max(1, length - 3 * row) :] = 0
        ids = torch.randint(0, module.config.vocab_size, size)
        return {"input_ids": ids, "attention_mask": mask}

    module.config.use_cache = False
    sizes: list[Size] = [(1, 7), (3, 33), (4, 130)]
    return Model(module.eval(), make_inputs, (2, 16), sizes, (1, bench_length), (256, 512))


def _mlp(small: bool) -> Model:
    module = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 4)).eval()

    def make_inputs(size: Size) -> Inputs:
        return {"input": torch.randn(size[0], 16)}

    return Model(module, make_inputs, (2,), [(1,), (7,), (100,)], (1,), (4096,))


def _resnet50(small: bool) -> Model:
    import timm

    if small:
        module = timm.models.ResNet(timm.models.resnet.Bottleneck, (1, 1, 1, 1), num_classes=10)
        return image_model(with_statistics(module, 64), "x", 64)
    return image_model(timm.create_model("resnet50.a1_in1k", pretrained=True), "x", 224)


def _mobilenet_v3(small: bool) -> Model:
    import torchvision

    resolution = 64 if small else 224
    module = torchvision.models.mobilenet_v3_large(width_mult=0.5 if small else 1.0)
    return image_model(with_statistics(module, resolution), "x", resolution)


_SMALL_ENCODER: dict[str, Any] = {
    "hidden_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 100,
}


def _vit(small: bool) -> Model:
    from transformers import ViTConfig, ViTForImageClassification

    if small:
        config = ViTConfig(image_size=32, patch_size=8, **_SMALL_ENCODER)
        return image_model(ViTForImageClassification(config), "pixel_values", 32)
    module = ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return image_model(module, "pixel_values", 224)


def _bert_like(name: str, heads: int, bench_length: int) -> Callable[[bool], Model]:
    def make(small: bool) -> Model:
        from transformers import BertConfig, BertModel

        if small:
            options = _SMALL_ENCODER | {"vocab_size": 300, "num_attention_heads": heads}
            return text_model(BertModel(BertConfig(**options)), bench_length)
        return text_model(BertModel.from_pretrained(name), bench_length)

    return make


def _distilgpt2(small: bool) -> Model:
    from transformers import GPT2Config, GPT2LMHeadModel

    if small:
        config = GPT2Config(
            vocab_size=301, n_embd=64, n_layer=2, n_head=4, bos_token_id=0, eos_token_id=0
        )
        return text_model(GPT2LMHeadModel(config), 128)
    return text_model(GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2"), 128)


def _llama(small: bool, layers: int = 30) -> Model:
    from transformers import LlamaConfig, LlamaForCausalLM

    options: dict[str, Any] = _SMALL_ENCODER | {"vocab_size": 300, "num_key_value_heads": 2}
    if not small:  # The shape of a 135M model.
        options = {
            "vocab_size": 49152,
            "hidden_size": 576,
            "intermediate_size": 1536,
            "num_hidden_layers": layers,
            "num_attention_heads": 9,
            "num_key_value_heads": 3,
            "tie_word_embeddings": True,
        }
    return text_model(LlamaForCausalLM(LlamaConfig(**options)), 128)


def _convnext(small: bool) -> Model:
    import timm

    if small:
        options = {"depths": (1, 1, 1, 1), "dims": (16, 24, 40, 80), "ls_init_value": 0.5}
        return image_model(timm.models.ConvNeXt(num_classes=10, **options), "x", 64)
    return image_model(timm.create_model("convnext_tiny", ls_init_value=0.5), "x", 224)


def _whisper_encoder(small: bool) -> Model:
    from transformers import WhisperConfig, WhisperModel

    if small:
        layers = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 100}
        whole = WhisperModel(WhisperConfig(d_model=48, max_source_positions=50, **layers))
    else:
        whole = WhisperModel.from_pretrained("openai/whisper-tiny")

    def make_inputs(size: Size) -> Inputs:
        return {"input_features": torch.randn(size[0], 80, 2 * whole.config.max_source_positions)}

    return Model(whole.encoder.eval(), make_inputs, (2,), [(1,), (3,), (4,)], (1,), (256,))


class _Tagger(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, width, num_layers=2, batch_first=True)
        self.head = nn.Linear(width, 32)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(x)[0])


def _lstm(small: bool) -> Model:
    width, length = (24, 5) if small else (256, 64)

    def make_inputs(size: Size) -> Inputs:
        return {"x": torch.randn(size[0], length, width)}

    return Model(_Tagger(width).eval(), make_inputs, (2,), [(1,), (3,), (9,)], (1,), (256,))


class _Recommender(nn.Module):
    """Pools a bag of ids from each table, and scores the products of all pairs of features."""

    def __init__(self, tables: int, rows: int, width: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.EmbeddingBag(rows, width) for _ in range(tables))
        self.bottom = nn.Sequential(nn.Linear(13, 256), nn.ReLU(), nn.Linear(256, width), nn.ReLU())
        features = (tables + 1) ** 2 + width
        self.top = nn.Sequential(
            nn.Linear(features, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 1)
        )

    def forward(self, dense: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        own = self.bottom(dense)
        features = torch.stack([own, *(t(ids[:, i]) for i, t in enumerate(self.tables))], 1)
        pairs = (features @ features.transpose(1, 2)).flatten(1)
        return self.top(torch.cat([own, pairs], 1)).sigmoid()


def _recommender(small: bool) -> Model:
    tables, rows, width = (3, 50, 8) if small else (8, 50_000, 64)

    def make_inputs(size: Size) -> Inputs:
        return {
            "dense": torch.randn(size[0], 13),
            "ids": torch.randint(rows, (size[0], tables, 20)),
        }

    module = _Recommender(tables, rows, width).eval()
    return Model(module, make_inputs, (2,), [(1,), (7,), (100,)], (128,), (4096,))


_MAKERS: dict[str, Callable[[bool], Model]] = {
    "mlp": _mlp,
    "resnet50": _resnet50,
    "mobilenet_v3": _mobilenet_v3,
    "vit": _vit,
    "minilm": _bert_like("sentence-transformers/all-MiniLM-L6-v2", 6, 32),
    "bert": _bert_like("google-bert/bert-base-uncased", 4, 128),
    "distilgpt2": _distilgpt2,
    "llama": _llama,
    "convnext": _convnext,
    "whisper_encoder": _whisper_encoder,
    "lstm": _lstm,
    "recommender": _recommender,
}

NAMES = list(_MAKERS)


def load(name: str, small: bool = False) -> Model:
    """Builds the named model; random weights are the same on every call."""
    torch.manual_seed(0)
    return _MAKERS[name](small)


def load_untrained(name: str, layers: int | None = None) -> Model:
    """ResNet-50, ViT, BERT or Llama at full size, with random weights and nothing downloaded.

    A transformer may be given fewer layers.
    """
    import torchvision
    from transformers import BertConfig, BertModel, ViTConfig, ViTForImageClassification

    torch.manual_seed(0)
    depth = {"num_hidden_layers": layers or 12}
    makers: dict[str, Callable[[], Model]] = {
        "resnet50": lambda: image_model(
            with_statistics(torchvision.models.resnet50(), 224), "x", 224
        ),
        "vit": lambda: image_model(
            ViTForImageClassification(ViTConfig(num_labels=1000, **depth)), "pixel_values", 224
        ),
        "bert": lambda: text_model(BertModel(BertConfig(**depth)), 128),
        "llama": lambda: _llama(small=False, layers=layers or 30),
    }
    return makers[name]()
