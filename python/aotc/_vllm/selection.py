"""Makes aotc vLLM's platform while the model is a bundle, and at no other time."""

import itertools
import os
import sys

from aotc._vllm import compiler
from aotc._vllm.bundle import is_artifact

#: How a process tells those that it starts: 1 if the model is a bundle, and 0 if it is not.
VARIABLE = "_AOTC_VLLM_PLATFORM"
_PLATFORM = "aotc._vllm.platform.BundlePlatform"


def detect() -> str | None:
    """The platform plug-in."""
    is_bundle = os.environ[VARIABLE] == "1" if VARIABLE in os.environ else _command_names_bundle()
    return _PLATFORM if is_bundle else None


def _command_names_bundle() -> bool:
    """On a host without a GPU, `vllm serve` needs a platform before it can parse its flags."""
    if "vllm.entrypoints.cli" not in sys.modules:
        return False
    words = [part for word in sys.argv[1:] for part in word.split("=", word.startswith("--"))]
    pairs = itertools.pairwise(words)
    return any(is_artifact(word) for before, word in pairs if before in ("serve", "--model"))


def select(is_bundle: bool) -> None:
    from vllm import platforms
    from vllm.utils.import_utils import resolve_obj_by_qualname

    current = platforms.current_platform
    if not is_bundle and not type(current).__module__.startswith("aotc._vllm.platform"):
        return
    os.environ[VARIABLE] = str(int(is_bundle))
    name = _PLATFORM if is_bundle else platforms.resolve_current_platform_cls_qualname()
    # In place, since many of vLLM's modules have imported the object.
    current.__class__ = resolve_obj_by_qualname(name)
    if not is_bundle:
        compiler.register()
