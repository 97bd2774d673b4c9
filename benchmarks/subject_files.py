"""Everything about a model that does not come from aotc. Each part is made when first asked for."""

from pathlib import Path
from types import ModuleType

import kept
import onnxruntime_peer
import openvino_peer
import runners
import subjects


def _pretrained() -> ModuleType:
    """Imports torch, which a run that finds all its files can do without."""
    import pretrained

    return pretrained


class SubjectFiles:
    def __init__(self, subject: subjects.Subject, folder: Path) -> None:
        self._subject, self._folder = subject, folder
        original = kept.once(
            folder / "original", lambda new: _pretrained().write_original(subject, new)
        )
        self.archive = original / "model.pt2"
        self.calibration = original / "calibration"
        self.evaluation = original / "evaluation"
        self.expected = original / "expected.npy"

    def for_peer(self, peer: str, precision: str) -> Path:
        """A folder with only the peer's model, whose files are named `model`."""
        fill = {
            ("onnxruntime", "float32"): self._export_to_onnx,
            ("onnxruntime", "int8"): self._quantize_for_onnxruntime,
            ("openvino", "float32"): self._convert_to_openvino,
            ("openvino", "int8"): self._quantize_for_openvino,
        }
        # OpenVINO rounds to bfloat16 as it loads.
        stored = "float32" if precision == "bfloat16" else precision
        return kept.once(self._folder / f"{peer}-{stored}", fill[peer, stored])

    def _export_to_onnx(self, folder: Path) -> None:
        _pretrained().write_onnx(self._subject, folder / "model.onnx")

    def _convert_to_openvino(self, folder: Path) -> None:
        _pretrained().write_openvino(self._subject, folder / "model.xml")

    def _quantize_for_onnxruntime(self, folder: Path) -> None:
        source, output = (
            self.for_peer("onnxruntime", "float32") / "model.onnx",
            folder / "model.onnx",
        )
        if self._subject.kind == "cnn":
            onnxruntime_peer.quantize_cnn(source, output, runners.read_samples(self.calibration))
        else:
            onnxruntime_peer.quantize_transformer(source, output)

    def _quantize_for_openvino(self, folder: Path) -> None:
        openvino_peer.quantize(
            self.for_peer("openvino", "float32") / "model.xml",
            folder / "model.xml",
            runners.read_samples(self.calibration),
            transformer=self._subject.kind != "cnn",
        )
