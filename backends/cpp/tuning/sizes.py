"""The sizes of the kernels' blocks. A folder gets them as `runtime/tuning.h`, so they stand nowhere else."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any

from nn2code.backends.machines import Machine

PANEL = 16
STRIP = 32
_ATTENTION_KEYS = 48


def _size(meaning: str, default: int = 0) -> Any:
    return field(default=default, metadata={"meaning": meaning})


@dataclass(frozen=True)
class Tuning:
    panel: int = _size("columns of packed weights that lie together", PANEL)
    max_tile_rows: int = _size("of the float sums in registers, on any instruction set")
    max_tile_columns: int = _size("of the same")
    largest_block_bytes: int = _size("of the weights that stay in the L2 cache while rows pass", 256 << 10)
    most_channels_in_runs: int = _size("up to these, a window's neighbouring taps are read as one", 32)
    winograd_columns: int = _size("outputs that are interpolated together", 64)
    winograd_channels: int = _size("inputs whose weights are transformed together, at most", 64)
    winograd_rows: int = _size("patches along one axis that are multiplied together, at most", 96)
    sparse_rows: int = _size("that pass the same weights where zeros are skipped, at most", 200)
    sparse_columns: int = _size("of those weights, at most", 128)

    strip: int = _size("columns of blocks of weights that lie together", STRIP)
    byte_piece_bytes: int = _size("of 32 inputs that are rounded for those, with their scale and sums", 48)
    float_piece_bytes: int = _size("of 32 that are not", 132)

    few_queries: int = _size("up to these share their keys, and attention goes through them one by one", 8)
    attention_segment: int = _size("keys in one task of that", 128)
    attention_keys: int = _size("that a tile of more queries scores at once", _ATTENTION_KEYS)
    attention_scratch_bytes: int = _size("their scores and two masks")

    widest_strip: int = _size("columns of the integer sums in registers")
    finished_rows: int = _size("rows of an integer product that are rescaled together", 24)
    block_items: int = _size("of the copied rows of one block", 48 << 10)
    fewest_block_rows: int = _size("however long the rows are", 48)
    usual_block_rows: int = _size("at most, unless the weights are small or large", 120)
    most_block_rows: int = _size("where they are", 240)
    small_integer_weights: int = _size("elements", 1024)
    large_integer_weights: int = _size("elements", 256 << 10)
    spare_items: int = _size("that a copy of an integer layer's input may write too many", 64)
    few_integer_rows: int = _size("up to these, reading the weights takes longer than multiplying", 3)
    winograd_tiles: int = _size("of 2x2 integer outputs that are multiplied together", 12)
    most_winograd_tiles: int = _size("in one block", 54)
    most_winograd_channels: int = _size("the most that its integer form takes", 1024)
    fewest_wide_tiles: int = _size("of 4x4 outputs, to repay transforming the weights", 9)
    fewest_dot_tiles: int = _size("the same, against a dot product of bytes", 24)
    wide_repayment: int = _size("products for each input and output that is transformed, against that", 24)
    most_wide_tiles: int = _size("in one block", 56)
    finished_pixels: int = _size("of an integer depthwise layer that are rescaled together", 72)
    widest_tile: int = _size("pixels of its lines that one task takes", 64)

    instance_bytes: int = _size("the header's arena size counts on this and the next four", 512)
    bytes_per_port: int = _size("an input's or output's tables", 376)
    bytes_per_slot: int = _size("a block of memory that grows", 32)
    bytes_per_state: int = _size("its tensors and its length", 224)
    bytes_per_tensor: int = _size("a description, without the elements", 72)
    most_recorded_results: int = _size("of one layer, in a dump", 8)

    def constants(self) -> Iterator[tuple[str, int, str]]:
        for each in fields(self):
            yield f"k{each.name.title().replace('_', '')}", getattr(self, each.name), each.metadata["meaning"]


@cache
def tuning_for(machine: Machine) -> Tuning:
    sets = machine.instruction_sets
    columns = max(PANEL, *(each.tile[1] * each.lanes for each in sets))
    return Tuning(
        max_tile_rows=max(each.tile[0] for each in sets),
        max_tile_columns=columns,
        attention_scratch_bytes=3 * 4 * _ATTENTION_KEYS * columns,
        widest_strip=max(each.integer_vectors * each.lanes for each in sets),
    )
