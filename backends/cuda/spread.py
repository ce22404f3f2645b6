"""Spreads a nest over a GPU's threads: along which axis they load packs, and how many share a reduction."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from nn2code.backends.cuda.writer import WIDEST_ACCESS
from nn2code.backends.loops.arrangement import Loop, merged, typical
from nn2code.backends.loops.nest import Affine, Load, Nest
from nn2code.mir import Dim, Value
from nn2code.mir.dims import product

_THREADS, _MOST_THREADS, _WARP = 256, 1024, 32
_SECTOR = 32
"""The bytes that memory moves at once."""
_THREADS_TO_FILL, _BLOCKS_TO_FILL = 1 << 17, 128
_MOST_UNROLLED_TURNS, _USUAL_TURNS, _MOST_TURNS = 8, 4, 64


@dataclass(frozen=True)
class Spread:
    parallel: tuple[Loop, ...]
    """Outermost first, like `reduced`."""
    reduced: tuple[Loop, ...] = ()
    axis: int | None = None
    """That of the last of either, along which a thread takes `pack` neighbours."""
    pack: int = 1
    run: int = 1
    """Unless it is 1: after so many packs, neighbouring threads go on along the loop before the last."""
    lanes: int = 1
    lanes_apart: int = 1
    """How many threads lie between one lane of a point and the next."""
    threads: int = _THREADS

    def count_of(self, loop: Loop) -> Dim:
        return loop.size // self.pack if loop.axis == self.axis else loop.size

    @property
    def packs_reduced(self) -> bool:
        return any(loop.axis == self.axis for loop in self.reduced)

    @property
    def points(self) -> Dim:
        counts = [self.count_of(loop) for loop in self.parallel]
        return product([*counts[:-1], *(-(-count // self.run) * self.run for count in counts[-1:])])

    @property
    def points_in_a_block(self) -> int:
        return self.threads // self.lanes

    @property
    def length(self) -> Dim:
        """How many packs a sweep has."""
        return product(map(self.count_of, self.reduced))

    @property
    def turns(self) -> int | None:
        """How many of them a lane takes, if those are few enough to unroll."""
        turns = -(-self.length // self.lanes)
        return turns if isinstance(turns, int) and 0 < turns <= _MOST_UNROLLED_TURNS else None


def is_packed(x: Value, at: Affine, axis: int | None, pack: int, alignment: Callable[[Value], int]) -> bool:
    """Whether `pack` neighbours along the axis can move as one."""
    if axis is None or at.step(axis) != 1:
        return False
    unit = min(pack * x.dtype.itemsize, WIDEST_ACCESS)
    others = [at.offset, *(stride for _, stride in at.lookups), *(s for i, s in enumerate(at.strides) if i != axis)]
    return alignment(x) >= unit and all(amount * x.dtype.itemsize % unit == 0 for amount in others)


def spread_of(nest: Nest, alignment: Callable[[Value], int]) -> Spread:
    loops = merged(nest)
    if not loops:
        return Spread(())
    accesses = [(term.tensor, term.at) for terms, _ in nest.sweeps for term in terms if isinstance(term, Load)]
    stores = [(store.tensor, store.at) for store in nest.stores]

    def weight(loop: Loop, among: list[tuple[Value, Affine]]) -> int:
        """Roughly, the bytes that lie side by side along it."""
        return sum(x.dtype.itemsize * _extent(nest, at) for x, at in among if at.step(loop.axis) == 1)

    inner = max(reversed(loops), key=lambda loop: weight(loop, accesses + stores if nest.reductions else stores))
    parallel, reduced = (
        sorted((loop for loop in loops if (loop.axis in nest.reduced) == kind), key=lambda loop: loop is inner)
        for kind in (False, True)
    )
    pack = _pack_for(inner, accesses + stores, alignment)
    spread = Spread(tuple(parallel), tuple(reduced), inner.axis, pack)
    if nest.reductions:
        return _with_lanes(spread)

    strided = [(x, at) for x, at in accesses if at.step(inner.axis) not in (0, 1)]
    across = max(parallel, key=lambda loop: weight(loop, strided))
    if across is inner or not weight(across, strided):
        return spread
    order = (*(loop for loop in parallel[:-1] if loop is not across), across, inner)
    run = max(_SECTOR // (pack * nest.stores[0].term.dtype.itemsize), 2)
    return (
        replace(spread, parallel=order, run=run)
        if typical(spread.count_of(inner)) > run
        else replace(spread, parallel=order)
    )


def _extent(nest: Nest, at: Affine) -> int:
    return typical(product(size for axis, size in enumerate(nest.sizes) if axis in at.axes))


def _pack_for(loop: Loop, accesses: list[tuple[Value, Affine]], alignment: Callable[[Value], int]) -> int:
    """The widest that the loop's size allows, and that is of use."""
    contiguous = [(x, at) for x, at in accesses if at.step(loop.axis) == 1]
    sizes = [x.dtype.itemsize for x, _ in contiguous] or [WIDEST_ACCESS]
    pack = min(WIDEST_ACCESS // min(sizes), 2 * WIDEST_ACCESS // max(sizes))
    while pack > 1 and (
        loop.size % pack != 0 or not any(is_packed(*x, loop.axis, pack, alignment) for x in contiguous)
    ):
        pack //= 2
    return pack


def _with_lanes(spread: Spread) -> Spread:
    """More lanes fill the GPU and keep a sum's chain short, and fewer have less to fold."""
    points, length = typical(spread.points), typical(spread.length)
    if not isinstance(spread.length, int):
        length = max(length, _WARP * _USUAL_TURNS)
    is_along_rows = spread.packs_reduced
    most = _MOST_THREADS if is_along_rows else _MOST_THREADS // min(_power_of_two(points), 2)
    wanted = max(_THREADS_TO_FILL // points, -(-length // (_USUAL_TURNS if is_along_rows else _MOST_TURNS)))
    if is_along_rows:  # a warp should read whole sectors
        wanted = min(wanted, _THREADS) if length <= _THREADS * _MOST_UNROLLED_TURNS else wanted
        lanes = min(_power_of_two(max(wanted, 2)), _power_of_two(length), most)
        return replace(spread, lanes=lanes, threads=max(lanes, _THREADS // 2))
    lanes = min(_power_of_two(wanted), _power_of_two(-(-length // _USUAL_TURNS)), most)
    if lanes == 1:
        return spread
    apart = _WARP
    while apart > 1 and (
        apart * lanes > _MOST_THREADS or (points < apart * _BLOCKS_TO_FILL and apart * lanes > 64 and apart > 2)
    ):
        apart //= 2
    return replace(spread, lanes=lanes, lanes_apart=apart, threads=apart * lanes)


def _power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()
