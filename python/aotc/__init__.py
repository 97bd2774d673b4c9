"""Compiles PyTorch models ahead of time, and runs them without PyTorch."""

from aotc._artifact import CompiledArtifact, Info, Product, Session
from aotc._compile import compile
from aotc._decoder import compile_decoder
from aotc._devices import Pending
from aotc._error import Code, Error
from aotc._native import version as _version
from aotc._standalone import standalone_compile

__all__ = [
    "Code",
    "CompiledArtifact",
    "Error",
    "Info",
    "Pending",
    "Product",
    "Session",
    "compile",
    "compile_decoder",
    "standalone_compile",
]
__version__ = _version()
