"""Scans and reductions over a row of logits, by a CPU thread or a GPU block, so that the sampler is written once.

A row is cut into groups of consecutive tokens. A team, which is a warp on a GPU, reads one group at a time. Each group
has a summary that starts with its largest logit, so a scan for large logits skips most groups.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba_fem.runtime import cuda
from numba_fem.runtime.lang.access import load_padded, tail
from numba_fem.runtime.lang.jit import Array, Real, int32, jitable, uint32
from numba_fem.runtime.lang.reals import load_real
from numba_fem.runtime.lang.unrolling import unrolled_fold
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.reductions import Combine, group_reduce, maximum, plus, warp_reduce
from numba_nn.ops.warps import LANES

THREADS = 1024
SHARED_BYTES = LANES * 4
SUMMARY = MAXIMUM, MASS, SPEED, WINNER = range(4)

_WARPS = THREADS // LANES
_RUN = 4  # logits per lane
_GROUP = LANES * _RUN
_FIELDS = len(SUMMARY)
_FULL_MASK = 0xFFFFFFFF

Fold = Callable[..., Any]
Visit = Callable[[Any, Real, int, Any], Any]  # the next state, from (state, logit, token, args)


class LogitRow(NamedTuple):
    """One sequence's logits, and the summaries of their groups."""

    logits: Array
    tokens: int
    summaries: Array
    slots: int  # for summaries. One that no group has holds a maximum of minus infinity.


class LogitScan(NamedTuple):
    """What the sampler needs of a machine. Each `over_` builds a fold over this thread's share, in order."""

    thread: Callable[[], int]
    threads: int  # per row
    team_size: int
    slot: Callable[[int], int]  # of a group's summary
    over_group: Callable[[Visit], Fold]  # of (state, logits, tokens, group, args)
    over_large: Callable[[Visit], Fold]  # of (state, row, floor, args): at least the logits that reach the floor
    count_at_least: Callable[[LogitRow, Real, Real], int]  # a cheap lower bound on how many logits reach a floor
    team_sum: Callable[[Real], Real]
    team_max: Callable[[Real], Real]
    reduce_sum: Callable[[Real, Array], Real]  # over the row's threads, from (value, shared memory)
    reduce_max: Callable[[Real, Array], Real]


@jitable
def groups_in(tokens: int) -> int:
    return (tokens + _GROUP - 1) // _GROUP


@jitable
def row_of(logits: Matrix, summaries: Matrix, index: int) -> LogitRow:
    return LogitRow(
        logits=tail(logits.values, index * logits.stride),
        tokens=int32(logits.columns),
        summaries=tail(summaries.values, index * summaries.stride),
        slots=int32(summaries.columns // _FIELDS),
    )


def over_summaries(scan: LogitScan, visit: Callable[[Any, Any, Any], Any]) -> Fold:
    """Builds fold(state, row, args), which sets state = visit(state, summary, args) for this thread's summaries."""
    thread = scan.thread
    threads = scan.threads

    @jitable
    def fold(state: Any, row: LogitRow, args: Any) -> Any:
        slot = thread()
        while slot < row.slots:
            state = visit(state, load_padded(row.summaries, slot, _FIELDS), args)
            slot = int32(slot + threads)
        return state

    return fold


def over_row(scan: LogitScan, visit: Visit) -> Fold:
    """Builds fold(state, logits, tokens, args), which needs no summaries."""
    over_group = scan.over_group(visit)
    thread = scan.thread
    team_size = scan.team_size
    teams = scan.threads // team_size

    @jitable
    def fold(state: Any, logits: Array, tokens: int, args: Any) -> Any:
        for group in range(thread() // team_size, groups_in(tokens), teams):
            state = over_group(state, logits, tokens, group, args)
        return state

    return fold


def _serial_over_group(visit: Visit) -> Fold:
    @jitable
    def fold(state: Any, logits: Array, tokens: int, group: int, args: Any) -> Any:
        for token in range(group * _GROUP, min((group + 1) * _GROUP, tokens)):
            state = visit(state, load_real(logits, token), token, args)
        return state

    return fold


def _serial_over_large(visit: Visit) -> Fold:
    over_group = _serial_over_group(visit)

    @jitable
    def fold(state: Any, row: LogitRow, floor: Real, args: Any) -> Any:
        for group in range(row.slots):
            if load_real(row.summaries, group * _FIELDS + MAXIMUM) >= floor:
                state = over_group(state, row.logits, row.tokens, group, args)
        return state

    return fold


@jitable
def _count_large_groups(row: LogitRow, own_maximum: Real, floor: Real) -> int:
    count = 0
    for group in range(row.slots):
        count += load_real(row.summaries, group * _FIELDS + MAXIMUM) >= floor
    return count


@jitable
def _only_thread() -> int:
    return int32(0)


@jitable
def _itself(value: Any) -> Any:
    return value


@jitable
def _single_thread(value: Real, shared: Array) -> Real:
    return value


@jitable
def _block_thread() -> int:
    return int32(cuda.threadIdx.x & 1023)


@jitable
def _block_slot(group: int) -> int:
    """Neighbouring groups go to different warps, since the likeliest tokens often have small ids."""
    return int32(group & -THREADS | group % _WARPS * LANES | group // _WARPS % LANES)


def _warp_over_group(visit: Visit) -> Fold:
    @jitable
    def visit_item(index: int, state: Any, context: tuple[Any, ...]) -> Any:
        run, first, tokens, args = context
        token = int32(first + index)
        return visit(state, run[index], token, args) if token < tokens else state

    visit_run = unrolled_fold(visit_item, _RUN)

    @jitable
    def fold(state: Any, logits: Array, tokens: int, group: int, args: Any) -> Any:
        place = int32(group * LANES + (cuda.threadIdx.x & 31))
        first = int32(place * _RUN)
        if first >= tokens:
            return state
        return visit_run(0, state, (load_padded(logits, place, _RUN), first, int32(tokens), args))

    return fold


def _block_over_large(visit: Visit) -> Fold:
    over_group = _warp_over_group(visit)

    @jitable
    def fold(state: Any, row: LogitRow, floor: Real, args: Any) -> Any:
        """Each lane tests a summary, and the warp then reads the groups that passed."""
        slot = _block_thread()
        while slot < row.slots:
            is_large = load_real(row.summaries, slot * _FIELDS + MAXIMUM) >= floor
            lanes = uint32(cuda.ballot_sync(_FULL_MASK, is_large))
            while lanes:
                others = uint32(lanes & lanes - uint32(1))
                lane = int32(cuda.popc(uint32((lanes ^ others) - uint32(1))))
                group = int32(slot & -THREADS | lane * _WARPS | _block_thread() >> 5)
                state = over_group(state, row.logits, row.tokens, group, args)
                lanes = others
            slot = int32(slot + THREADS)
        return state

    return fold


@jitable
def _count_large_threads(row: LogitRow, own_maximum: Real, floor: Real) -> int:
    """`own_maximum` is the largest logit of this thread's summaries."""
    return cuda.syncthreads_count(int32(own_maximum >= floor))


def _block_reduce(combine: Combine) -> Callable[[Real, Array], Real]:
    reduce = group_reduce(combine, THREADS)

    @jitable
    def combined(value: Real, shared: Array) -> Real:
        cuda.syncthreads()  # other threads may still be reading the previous result
        return reduce(value, value, shared, 0)  # every lane has a warp's result, so the identity is unused

    return combined


ON_CPU = LogitScan(
    thread=_only_thread,
    threads=1,
    team_size=1,
    slot=_itself,
    over_group=_serial_over_group,
    over_large=_serial_over_large,
    count_at_least=_count_large_groups,
    team_sum=_itself,
    team_max=_itself,
    reduce_sum=_single_thread,
    reduce_max=_single_thread,
)
ON_GPU = LogitScan(
    thread=_block_thread,
    threads=THREADS,
    team_size=LANES,
    slot=_block_slot,
    over_group=_warp_over_group,
    over_large=_block_over_large,
    count_at_least=_count_large_threads,
    team_sum=warp_reduce(plus, LANES),
    team_max=warp_reduce(maximum, LANES),
    reduce_sum=_block_reduce(plus),
    reduce_max=_block_reduce(maximum),
)
