"""Quantizes an ONNX file as ONNX Runtime's guide recommends."""

import contextlib
import platform
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import onnx

import host
import runners


def _quantization() -> Any:
    runners.import_onnxruntime()
    import onnxruntime.quantization

    return onnxruntime.quantization


def _weight_settings() -> dict[str, bool]:
    # Without VNNI, x86 saturates its sums of pairs, for which the guide's remedy is 7 bits.
    saturates = platform.machine() == "x86_64" and not host.features("avx_vnni", "avx512_vnni")
    return {"per_channel": True, "reduce_range": saturates}


@contextlib.contextmanager
def _preprocessed(model: Any, **options: bool) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        # As one file, since the pre-processor loses track of external data.
        before, after = Path(scratch, "before.onnx"), Path(scratch, "after.onnx")
        onnx.save(model, before)
        _quantization().quant_pre_process(before, after, **options)
        yield after


class _Reader:
    def __init__(self, samples: list[runners.Arrays]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> runners.Arrays | None:
        return next(self._samples, None)


def quantize_cnn(source: Path, output: Path, calibration: list[runners.Arrays]) -> None:
    """Statically. Activations are unsigned on x86, whose fast kernels take u8 by s8."""
    tools = _quantization()
    types = tools.QuantType
    with _preprocessed(onnx.load(source)) as prepared:
        tools.quantize_static(
            prepared,
            output,
            _Reader(calibration),
            quant_format=tools.QuantFormat.QDQ,
            activation_type=types.QUInt8 if platform.machine() == "x86_64" else types.QInt8,
            **_weight_settings(),
        )


def _fused(source: Path) -> Any:
    """With ONNX Runtime's operators for attention, layer norms and GELU.

    Its transformer optimizer does not recognize attention as torch now exports it, and ONNX
    Script's does.
    """
    import onnx_ir
    from onnxscript.rewriter.ort_fusions import _core as fusions

    # This one moves three products into an operator that the quantizer would leave in float32.
    with mock.patch.object(fusions, "fuse_attention", return_value=0):
        model, counts = fusions.optimize_for_ort(onnx_ir.load(source))
    if not counts["mha1"] + counts["mha2"]:
        raise RuntimeError(f"no attention was fused in {source}")
    return onnx_ir.to_proto(onnx_ir.external_data.load_to_model(model))


def quantize_transformer(source: Path, output: Path) -> None:
    """Dynamically. A convolution of patches stays in float32, since ConvInteger is slow."""
    with _preprocessed(_fused(source), skip_symbolic_shape=True) as prepared:
        _quantization().quantize_dynamic(
            prepared,
            output,
            op_types_to_quantize=["MatMul", "Gather"],
            # ONNX cannot infer the types that fused operators give.
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
            **_weight_settings(),
        )
