"""Turns a model's archive into what each peer loads."""

import os
from pathlib import Path

import torch

import runners
import timing
import zoo


def compile_with_aotinductor(archive: Path, output: Path) -> float:
    """Times only the compiler: torch is imported and the archive is read beforehand."""
    from torch._inductor import aoti_compile_and_package, cpu_vec_isa

    if not cpu_vec_isa.pick_vec_isa():
        raise RuntimeError("Inductor found no vector instructions, and would emit scalar code")
    program = torch.export.load(archive)
    settings = {"freezing": True}
    with torch.no_grad():
        return timing.seconds_of(
            lambda: aoti_compile_and_package(
                program, package_path=str(output), inductor_configs=settings
            )
        )


def warm_up_aotinductor(directory: Path) -> None:
    """Gives Inductor an empty cache, but does not charge it for what it does once on a machine."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(directory / "inductor")
    archive = directory / "warm_up.pt2"
    torch.export.save(torch.export.export(torch.nn.GELU(), (torch.ones(64),)), archive)
    compile_with_aotinductor(archive, directory / "warm_up.aoti.pt2")


def export_to_onnx(model: zoo.Model, output: Path) -> None:
    """Names the dynamic dimensions d0 and d1."""
    inputs = model.make_inputs(model.example_size)
    dims = {i: f"d{i}" for i in range(len(model.max_size))}
    with torch.no_grad():
        torch.onnx.export(
            model.module,
            (),
            output,
            kwargs=inputs,
            input_names=list(inputs),
            dynamic_shapes=dict.fromkeys(inputs, dims),
            verbose=False,
        )


def convert_to_openvino(model: zoo.Model, onnx: Path, output: Path) -> None:
    """From the ONNX file, or from the module if OpenVINO cannot read that."""
    openvino = runners.import_openvino()
    try:
        converted = openvino.convert_model(onnx)
    except openvino.frontend.OpConversionFailure:
        inputs = model.make_inputs(model.bench_size)
        converted = openvino.convert_model(torch.export.export(model.module, (), inputs))
    openvino.save_model(converted, output, compress_to_fp16=False)
