"""Quantizes an OpenVINO model with NNCF, as OpenVINO's guide recommends."""

from pathlib import Path

import runners


def quantize(
    source: Path, output: Path, calibration: list[runners.Arrays], transformer: bool
) -> None:
    # First, since NNCF reports its use through the package that this hides.
    openvino = runners.import_openvino()
    import nncf

    quantized = nncf.quantize(
        openvino.Core().read_model(source),
        nncf.Dataset(calibration),
        subset_size=len(calibration),
        model_type=nncf.ModelType.TRANSFORMER if transformer else None,
    )
    openvino.save_model(quantized, output, compress_to_fp16=False)
