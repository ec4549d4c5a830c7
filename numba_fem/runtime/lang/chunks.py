"""How a GPU's kernels move 16 bytes at a time. A chunk is a Vec of four uint32 words, whatever reals they hold.

Indices count chunks from the start of an array, which must lie on a 16-byte boundary. The ragged forms count items and
need no alignment.
"""

from typing import Any

from llvmlite import ir
from numba import types

from numba_fem.runtime.compiler.intrinsics import stack_slot
from numba_fem.runtime.lang.access import address
from numba_fem.runtime.lang.jit import Array, Vec, emitted
from numba_fem.runtime.lang.reals import FLOAT16, HALVES, from_halves, joined_halves, ptx, to_halves
from numba_fem.runtime.lang.vec import VecType, pack, unpack

CHUNK_BYTES = 16
WORDS = 4

_WORD = ir.IntType(32)
_LONG = ir.IntType(64)
_CHUNK = ir.VectorType(_WORD, WORDS)
_ONLY_COMPILED = "chunks exist only in compiled GPU kernels"


def _items_per_chunk(array: Any) -> int:
    return 8 * CHUNK_BYTES // array.dtype.bitwidth


def _chunk_address(context: Any, builder: Any, values: Any, array: Any, at: Any) -> Any:
    return builder.bitcast(address(context, builder, values, array, at, _items_per_chunk(array)), _CHUNK.as_pointer())


def shared_address(context: Any, builder: Any, values: Any, array: Any, at: Any, nbytes: int = CHUNK_BYTES) -> Any:
    """The address in shared memory of piece `at`, of `nbytes` each, as the 32-bit number that PTX takes."""
    pointer = address(context, builder, values, array, at, 8 * nbytes // array.dtype.bitwidth)
    return builder.ptrtoint(builder.addrspacecast(pointer, pointer.type.pointee.as_pointer(3)), _WORD)


def global_address(context: Any, builder: Any, values: Any, array: Any, at: Any, nbytes: int = CHUNK_BYTES) -> Any:
    """The address in global memory of piece `at`, of `nbytes` each, as the 64-bit number that PTX takes."""
    pointer = address(context, builder, values, array, at, 8 * nbytes // array.dtype.bitwidth)
    return builder.ptrtoint(builder.addrspacecast(pointer, pointer.type.pointee.as_pointer(1)), _LONG)


def _load_chunks(array: Any, first: Any, step: Any, count: Any) -> Any:
    if not (isinstance(step, types.IntegerLiteral) and isinstance(count, types.IntegerLiteral)):
        return None

    def emit(context: Any, builder: Any, values: Any, at: Any, *_: Any) -> Any:
        start = _chunk_address(context, builder, values, array, at)
        places = [
            builder.gep(start, [_LONG(i * step.literal_value)], inbounds=True) for i in range(count.literal_value)
        ]
        chunks = [builder.load(place, align=CHUNK_BYTES) for place in places]
        return pack(builder, [builder.extract_element(chunk, _WORD(k)) for chunk in chunks for k in range(WORDS)])

    return VecType(types.uint32, WORDS * count.literal_value), emit


@emitted(_load_chunks)
def load_chunks(array: Array, first: int, step: int, count: int) -> Vec:
    """The chunks first, first + step, and so on. `step` and `count` must be constants."""
    raise TypeError(_ONLY_COMPILED)


def _load_shifted(array: Any, first: Any) -> Any:
    def emit(context: Any, builder: Any, values: Any, at: Any) -> Any:
        start = builder.bitcast(address(context, builder, values, array, at), ir.IntType(8).as_pointer())
        past = builder.and_(builder.ptrtoint(start, _LONG), _LONG(CHUNK_BYTES - 1))
        low = builder.bitcast(builder.gep(start, [builder.neg(past)]), _CHUNK.as_pointer())
        chunks = [builder.load(builder.gep(low, [_LONG(i)]), align=CHUNK_BYTES) for i in range(2)]
        words = [builder.extract_element(chunk, _WORD(k)) for chunk in chunks for k in range(WORDS)]
        for nbytes in 8, 4, 2:
            if 8 * nbytes >= array.dtype.bitwidth:
                moves = builder.icmp_unsigned("!=", builder.and_(past, _LONG(nbytes)), _LONG(0))
                later = words[nbytes // 4 :]
                if nbytes == 2:
                    halves = [half for word in words for half in _items_of(builder, [word], FLOAT16)]
                    later = _words_of(builder, halves[1:-1], 16)
                words = [builder.select(moves, new, old) for new, old in zip(later, words, strict=False)]
        return pack(builder, words[:WORDS])

    return VecType(types.uint32, WORDS), emit


@emitted(_load_shifted)
def load_shifted(array: Array, first: int) -> Vec:
    """A chunk of the items from `first` on, wherever they lie. It reads up to a chunk before them and after."""
    raise TypeError(_ONLY_COMPILED)


def _store_chunks(array: Any, first: Any, words: Any) -> Any:
    def emit(context: Any, builder: Any, values: Any, at: Any, packed: Any) -> None:
        start = _chunk_address(context, builder, values, array, at)
        entries = unpack(builder, packed)
        for index in range(words.width // WORDS):
            chunk = _CHUNK(ir.Undefined)
            for k in range(WORDS):
                chunk = builder.insert_element(chunk, entries[WORDS * index + k], _WORD(k))
            builder.store(chunk, builder.gep(start, [_LONG(index)], inbounds=True), align=CHUNK_BYTES)

    return types.void, emit


@emitted(_store_chunks)
def store_chunks(array: Array, first: int, words: Vec) -> None:
    raise TypeError(_ONLY_COMPILED)


def _words_of(builder: Any, items: list[Any], bits: int) -> list[Any]:
    if bits == 16:
        return [joined_halves(builder, *items[i : i + 2]) for i in range(0, len(items), 2)]
    whole = [builder.bitcast(item, ir.IntType(bits)) for item in items]
    if bits == 32:
        return whole
    return [builder.trunc(builder.lshr(item, _LONG(shift)), _WORD) for item in whole for shift in (0, 32)]


def _items_of(builder: Any, words: list[Any], item: Any) -> list[Any]:
    if item in HALVES:
        return [builder.trunc(builder.lshr(word, _WORD(shift)), ir.IntType(16)) for word in words for shift in (0, 16)]
    if item == types.float32:
        return [builder.bitcast(word, ir.FloatType()) for word in words]
    pairs = [words[i : i + 2] for i in range(0, len(words), 2)]
    return [ptx(builder, ir.DoubleType(), "mov.b64 $0, {$1, $2};", "=d,r,r", *pair) for pair in pairs]


def _load_ragged(array: Any, first: Any, step: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, values: Any, at: Any, _: Any, used: Any) -> Any:
        start = address(context, builder, values, array, at)
        items = []
        for index in range(_items_per_chunk(array)):
            item = stack_slot(builder, start.type.pointee)
            offset = index * step.literal_value
            builder.store(start.type.pointee(0), item)
            with builder.if_then(builder.icmp_signed(">", used, used.type(offset))):
                builder.store(builder.load(builder.gep(start, [_LONG(offset)])), item)
            items.append(builder.load(item))
        return pack(builder, _words_of(builder, items, array.dtype.bitwidth))

    return (VecType(types.uint32, WORDS), emit) if isinstance(step, types.IntegerLiteral) else None


@emitted(_load_ragged)
def load_ragged(array: Array, first: int, step: int, count: int) -> Vec:
    """A chunk of the items first, first + step, ..., with zeros from first + count on. `step` must be a constant."""
    raise TypeError(_ONLY_COMPILED)


def _store_ragged(array: Any, first: Any, step: Any, count: Any, words: Any) -> Any:
    def emit(context: Any, builder: Any, values: Any, at: Any, _: Any, used: Any, packed: Any) -> None:
        start = address(context, builder, values, array, at)
        for index, item in enumerate(_items_of(builder, unpack(builder, packed), array.dtype)):
            offset = index * step.literal_value
            with builder.if_then(builder.icmp_signed(">", used, used.type(offset))):
                builder.store(item, builder.gep(start, [_LONG(offset)]))

    return (types.void, emit) if isinstance(step, types.IntegerLiteral) else None


@emitted(_store_ragged)
def store_ragged(array: Array, first: int, step: int, count: int, words: Vec) -> None:
    """The inverse of `load_ragged`. It stores nothing from first + count on."""
    raise TypeError(_ONLY_COMPILED)


def _items_to_boundary(array: Any) -> Any:
    def emit(context: Any, builder: Any, values: Any) -> Any:
        start = builder.ptrtoint(address(context, builder, values, array, _LONG(0)), _LONG)
        nbytes = builder.and_(builder.neg(builder.trunc(start, _WORD)), _WORD(CHUNK_BYTES - 1))
        return builder.udiv(nbytes, _WORD(array.dtype.bitwidth // 8))

    return types.int32, emit


@emitted(_items_to_boundary)
def items_to_boundary(array: Array) -> int:
    """How many items come before the array's first whole chunk."""
    raise TypeError(_ONLY_COMPILED)


def _to_reals(words: Any, like: Any) -> Any:
    item = getattr(like, "dtype", like)

    def emit(context: Any, builder: Any, packed: Any, _: Any) -> Any:
        entries = unpack(builder, packed)
        if item in HALVES:
            return pack(builder, [real for word in entries for real in from_halves(builder, word, item)])
        return pack(builder, _items_of(builder, entries, item))

    return VecType(types.float32 if item in HALVES else item, 32 * words.width // item.bitwidth), emit


@emitted(_to_reals)
def to_reals(words: Vec, like: Any) -> Vec:
    """The reals in these words, of the type that `like` has or holds. Halves are widened to float32."""
    raise TypeError(_ONLY_COMPILED)


def _to_words(reals: Any, like: Any) -> Any:
    item = getattr(like, "dtype", like)

    def emit(context: Any, builder: Any, packed: Any, _: Any) -> Any:
        items = unpack(builder, packed)
        if item in HALVES:
            return pack(builder, to_halves(context, builder, items, item))
        return pack(builder, _words_of(builder, items, item.bitwidth))

    return VecType(types.uint32, reals.width * item.bitwidth // 32), emit


@emitted(_to_words)
def to_words(reals: Vec, like: Any) -> Vec:
    """The inverse of `to_reals`."""
    raise TypeError(_ONLY_COMPILED)


def _first_items(words: Any, count: Any, like: Any) -> Any:
    bits = like.dtype.bitwidth

    def emit(context: Any, builder: Any, packed: Any, used: Any, _: Any) -> Any:
        def kept(bit: int, pattern: int) -> Any:
            return builder.select(builder.icmp_signed(">", used, used.type(bit // bits)), _WORD(pattern), _WORD(0))

        masks = [builder.or_(kept(32 * i, 0xFFFF), kept(32 * i + 16, 0xFFFF0000)) for i in range(words.width)]
        return pack(builder, list(map(builder.and_, unpack(builder, packed), masks)))

    return words, emit


@emitted(_first_items)
def first_items(words: Vec, count: int, like: Array) -> Vec:
    """Words for an array like `like`, with zeros after `count` items."""
    raise TypeError(_ONLY_COMPILED)
