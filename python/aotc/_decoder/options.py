"""What a [decoder] table says besides the model. Nothing here imports torch."""

from dataclasses import dataclass

from aotc._error import Error

_DTYPES = ["float32", "bfloat16", "float16"]
_LARGEST = 2**31 - 1  # A step takes lengths and blocks as int32.


@dataclass(frozen=True, kw_only=True)
class Options:
    """As `aotc.compile_decoder` takes them. Raises Error for those that no model could have."""

    revision: str | None = None
    dtype: str | None = None
    capacity: int | None = None
    all_logits: bool = False
    blocks: int | None = None
    block_size: int | None = None
    cache_dtype: str | None = None
    rewind: int | None = None
    tensor_parallel: int = 1

    def __post_init__(self) -> None:
        for name, number, least in (
            ("capacity", self.capacity, 2),
            ("blocks", self.blocks, 1),
            ("block size", self.block_size, 1),
            ("rewind", self.rewind, 1),
            ("the number of ranks", self.tensor_parallel, 1),
        ):
            if number is not None and (type(number) is not int or number < least):
                raise Error(f"{name} must be an integer of at least {least}, not {number!r}")
            if number is not None and number > _LARGEST:
                raise Error(f"{name} must be at most {_LARGEST}, not {number}")
        for name, dtype, known in (
            ("dtype", self.dtype, _DTYPES),
            ("cache dtype", self.cache_dtype, [*_DTYPES, "int8"]),
        ):
            if dtype is not None and dtype not in known:
                raise Error(f"there is no {name} {dtype!r}; expected one of {known}")
        if self.rewind is not None and self.is_paged:
            raise Error("rewind has no effect on a paged cache, whose caller decides what it keeps")

    @property
    def is_paged(self) -> bool:
        return self.blocks is not None or self.block_size is not None
