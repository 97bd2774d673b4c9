"""The models on which precisions are compared, described without loading them."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Subject:
    kind: Literal["cnn", "vit", "encoder"]
    # Its name in timm, or on the Hugging Face hub.
    source: str
    # The tokens in an encoder's input.
    length: int = 0


ALL = {
    "resnet18": Subject("cnn", "resnet18.a1_in1k"),
    "resnet50": Subject("cnn", "resnet50.a1_in1k"),
    "mobilenet_v2": Subject("cnn", "mobilenetv2_100.ra_in1k"),
    "vit": Subject("vit", "google/vit-base-patch16-224"),
    "minilm": Subject("encoder", "sentence-transformers/all-MiniLM-L6-v2", 32),
    "distilbert": Subject("encoder", "distilbert/distilbert-base-uncased", 128),
    "bert": Subject("encoder", "google-bert/bert-base-uncased", 128),
}
