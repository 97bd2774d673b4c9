from collections.abc import Callable
from typing import Any, Literal

def version() -> str: ...

class Model:
    def __init__(
        self,
        source: bytes,
        is_image: bool,
        threads: int,
        verify_weights: bool,
        copy_weights: bool,
        map_weights: bool,
        cache_mib: int,
        device: tuple[int, int],
        defer_device: bool,
        vendor_libraries: int,
        graphs: int,
        rank: int,
        blocks: int,
        vendor_folders: list[bytes],
        /,
    ) -> None: ...
    def save(self, path: bytes, unpacked: bool, /) -> None: ...
    def load_weights(self, path: bytes, /) -> None: ...
    def set_weights(self, names: list[str], values: list[Any], /) -> None: ...
    def files(self) -> list[str]: ...
    def file(self, index: int, /) -> bytes: ...
    def metadata(self) -> str: ...
    def info(
        self,
    ) -> tuple[
        str,
        str,
        Literal["binary", "unpacked"],
        int,
        int,
        int,
        int,
        int,
        int,
        int,
        str,
        int,
        int,
        int,
    ]: ...
    def products(self) -> list[tuple[str, str, str, str, str, int, int, str]]: ...
    def device(self) -> tuple[int, int]: ...

class DeviceBuffer:
    def device(self) -> int: ...
    def capsule(self) -> Any: ...

class Completion:
    def wait(self) -> None: ...

class Session:
    def __init__(self, model: Model, /) -> None: ...
    def run(
        self,
        entry: int,
        values: list[Any],
        as_capsules: bool,
        donate: bool,
        seed: int | None,
        stream: int,
        make: Callable[[str, list[int], list[int], int | None], tuple[Any, int]] | None,
        outputs_only: bool,
        warm: bool,
        /,
    ) -> tuple[list[Any], Completion | None]: ...
    def reset(self) -> None: ...
    def read(self, index: int, as_capsule: bool, /) -> Any: ...
    def write(self, index: int, value: Any, /) -> None: ...
