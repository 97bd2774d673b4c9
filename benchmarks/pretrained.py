"""The pretrained models on which precisions are compared, each with real inputs.

Random weights and inputs have no outliers, and would flatter every quantizer.
"""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import timm
import torch
import transformers

import build
import runners
import samples
import subjects
import zoo

Feed = Callable[[samples.Split], list[zoo.Inputs]]


def _cnn(subject: subjects.Subject) -> tuple[zoo.Model, Feed]:
    module = timm.create_model(subject.source, pretrained=True)
    config = timm.data.resolve_model_data_config(module)
    prepare = timm.data.create_transform(**config)
    model = zoo.image_model(module, "x", config["input_size"][-1])
    return model, lambda split: [{"x": prepare(crop)[None]} for crop in samples.crops(split)]


def _vit(subject: subjects.Subject) -> tuple[zoo.Model, Feed]:
    module = transformers.AutoModelForImageClassification.from_pretrained(subject.source)
    prepare = transformers.AutoImageProcessor.from_pretrained(subject.source)
    model = zoo.image_model(module, "pixel_values", module.config.image_size)
    return model, lambda split: [
        dict(prepare(crop, return_tensors="pt")) for crop in samples.crops(split)
    ]


def _encoder(subject: subjects.Subject) -> tuple[zoo.Model, Feed]:
    module = transformers.AutoModel.from_pretrained(subject.source)
    tokenizer = transformers.AutoTokenizer.from_pretrained(subject.source)

    def tokenize(passage: str) -> zoo.Inputs:
        tokens = tokenizer(passage, truncation=True, max_length=subject.length, return_tensors="pt")
        return {name: tokens[name] for name in ("input_ids", "attention_mask")}

    model = zoo.text_model(module, subject.length)
    return model, lambda split: [tokenize(passage) for passage in samples.passages(split)]


@functools.lru_cache(maxsize=1)
def _load(subject: subjects.Subject) -> tuple[zoo.Model, Feed]:
    return {"cnn": _cnn, "vit": _vit, "encoder": _encoder}[subject.kind](subject)


def write_original(subject: subjects.Subject, folder: Path) -> None:
    """The archive, a folder of samples for each split, and eager's first output in evaluation."""
    model, feed = _load(subject)
    torch.export.save(model.export(), folder / "model.pt2")
    for split in samples.COUNTS:
        (folder / split).mkdir()
        for i, inputs in enumerate(feed(split)):
            np.savez(folder / split / f"{i:02}.npz", **{k: x.numpy() for k, x in inputs.items()})
    with torch.no_grad():
        expected = [runners.leaves(model.module(**inputs))[0] for inputs in feed("evaluation")]
    np.save(folder / "expected.npy", np.concatenate(expected))


def write_onnx(subject: subjects.Subject, output: Path) -> None:
    build.export_to_onnx(_load(subject)[0], output)


def write_openvino(subject: subjects.Subject, output: Path) -> None:
    """Not by way of ONNX, which takes attention apart."""
    openvino = runners.import_openvino()
    converted = openvino.convert_model(_load(subject)[0].export())
    openvino.save_model(converted, output, compress_to_fp16=False)
