"""Keeps the backend's artifacts loaded for as long as the function that `torch.compile` gave lives.

Dynamo keeps what a backend returns until it is reset, even once the function and its code are out
of reach. So what it keeps has only the artifacts' bytes, and loads them when they are called.
"""

import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

from torch._dynamo import eval_frame

from aotc._artifact import CompiledArtifact, GraphArtifact


class Image:
    """An artifact that is loaded at most once at a time."""

    def __init__(self, data: bytes, threads: int) -> None:
        self.data = data
        self._threads = threads
        self._loaded: Callable[[], GraphArtifact | None] = lambda: None

    def load(self) -> GraphArtifact:
        artifact: Any = self._loaded()
        if artifact is None:
            artifact = CompiledArtifact.load(self.data, threads=self._threads, defer_device=True)
            self._loaded = weakref.ref(artifact)
        return artifact


class Lease:
    """Holds the artifacts of one graph from Dynamo, those of its backward pass included."""

    def __init__(self) -> None:
        self._held: dict[Image, GraphArtifact] = {}
        self._owner: Callable[[], Any] = lambda: None

    def run(self, image: Image, is_backward: bool, inputs: list[Any]) -> list[Any]:
        return (self._held.get(image) or self._load(image, is_backward))._run_part(inputs)

    def _load(self, image: Image, is_backward: bool) -> GraphArtifact:
        artifact, held, owner = image.load(), self._held, self._owner()
        # A backward pass may outlive its function, and is not called from it.
        if owner is None and not is_backward:
            owner = _calling_context()
            self._owner = lambda: True
            if owner is not None:
                self._owner = weakref.ref(owner, lambda _: held.clear())
        if self._owner() is not None:
            held[image] = artifact
        return artifact


def _calling_context() -> Any:
    """The object behind the innermost compiled function that is running, which only that keeps."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals is vars(eval_frame) and frame.f_code.co_name == "compile_wrapper":
            return frame.f_locals.get("self")
        frame = frame.f_back
    return None
