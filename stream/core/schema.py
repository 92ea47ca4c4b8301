"""Names for the elements of a state vector. Offsets are derived from them, and saved states are mapped by them."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from stream.core.frozen import Frozen

MISSING = -1
"""The index that `map_indices` gives to an element that the source schema lacks."""

type EncodedSchema = tuple[int, dict[str, int | EncodedSchema]]


class StateSchema:
    """An ordered set of named blocks. It exists only in Python: compiled code uses the offsets.

    Args:
        **blocks: In layout order, the number of floats in each block, or a nested schema.

    >>> schema = StateSchema(count=1, slots=StateSchema(mean=1, variance=1).repeat(24), last_time=1)
    >>> schema.size, schema.get_offsets("slots", "last_time")
    (50, (1, 49))
    """

    def __init__(self, /, **blocks: int | StateSchema) -> None:
        self.blocks = blocks
        self.repeat_count = 1

    @classmethod
    def from_fields(cls, struct_class: type[Frozen]) -> Self:
        """One float for each field, in the order in which `pack_fields` writes them."""
        return cls(**dict.fromkeys(struct_class.__struct_fields__, 1))

    def repeat(self, count: int) -> StateSchema:
        """An array of `count` consecutive copies of this schema."""
        repeated = StateSchema(**self.blocks)
        repeated.repeat_count = self.repeat_count * count
        return repeated

    @property
    def size(self) -> int:
        """The number of floats."""
        return self.repeat_count * sum(map(_get_block_size, self.blocks.values()))

    def get_slices(self) -> dict[str, slice]:
        """The elements of each block. In an array, they are those of the first copy."""
        slices, offset = {}, 0
        for name, block in self.blocks.items():
            slices[name] = slice(offset, offset := offset + _get_block_size(block))
        return slices

    def get_offsets(self, *names: str) -> tuple[int, ...]:
        """The index of the first element of each of these blocks."""
        slices = self.get_slices()
        return tuple(slices[name].start for name in names)

    def map_indices(self, source: StateSchema) -> NDArray[np.intp]:
        """For each element, the index of the element of the same name in `source`.

        The index is MISSING if `source` has no such block, or has one of another size or repeat count.

        >>> StateSchema(rate=1, shape=1, extra=1).map_indices(StateSchema(shape=1, rate=1)).tolist()
        [1, 0, -1]
        """
        if self.repeat_count != source.repeat_count:
            return np.full(self.size, MISSING)
        indices, source_slices = np.full(self.size // self.repeat_count, MISSING), source.get_slices()
        for name, elements in self.get_slices().items():
            block, source_block = self.blocks[name], source.blocks.get(name)
            if isinstance(block, StateSchema) and isinstance(source_block, StateSchema):
                indices[elements] = _shift_indices(block.map_indices(source_block), source_slices[name].start)
            elif isinstance(block, int) and block == source_block:
                indices[elements] = np.arange(block) + source_slices[name].start
        copy_offsets = np.arange(self.repeat_count)[:, None] * (source.size // source.repeat_count)
        return _shift_indices(indices, copy_offsets).ravel()

    def list_blocks(self, prefix: str = "") -> list[str]:
        """The path of each innermost block, with any size other than 1, in layout order.

        >>> StateSchema(time=1, slots=StateSchema(counts=3).repeat(2)).list_blocks()
        ['time', 'slots[2].counts[3]']
        """
        paths = []
        for name, block in self.blocks.items():
            count = block if isinstance(block, int) else block.repeat_count
            path = prefix + (name if count == 1 else f"{name}[{count}]")
            paths += [path] if isinstance(block, int) else block.list_blocks(f"{path}.")
        return paths

    def encode(self) -> EncodedSchema:
        """The schema as JSON values: the repeat count, and the blocks."""
        blocks = self.blocks.items()
        return self.repeat_count, {name: x if isinstance(x, int) else x.encode() for name, x in blocks}

    @classmethod
    def decode(cls, encoded: EncodedSchema) -> StateSchema:
        """The inverse of `encode`."""
        repeat_count, blocks = encoded
        decoded = {name: x if isinstance(x, int) else cls.decode(x) for name, x in blocks.items()}
        return cls(**decoded).repeat(repeat_count)

    def __repr__(self) -> str:
        return f"<StateSchema of {', '.join(self.list_blocks())}>"


def _get_block_size(block: int | StateSchema) -> int:
    return block if isinstance(block, int) else block.size


def _shift_indices(indices: NDArray[np.intp], offset: int | NDArray[np.intp]) -> NDArray[np.intp]:
    return np.where(indices == MISSING, MISSING, indices + offset)
