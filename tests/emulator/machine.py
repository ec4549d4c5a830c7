"""One launch. The threads that are furthest behind run first, so that those of a warp meet again after a branch."""

from functools import cache

import numpy as np

from emulator.arithmetic import CONVERSIONS, UNIFORM, compared, dtype_of, matrix_product, to_half, to_tf32
from emulator.barriers import Barriers
from emulator.hopper import Hopper
from emulator.memory import Fault, Global, Local, Shared
from numba_fem.runtime.lang.polling import MISSING

_WINDOWS = {
    "shared": 1 << 60,
    "local": 2 << 60,
    "global": 0,
    "param": 0,
}  # where each space lies among generic addresses
_ENDED = 1 << 30
_MOST_IDLE_TURNS = 100  # of polling, in which nothing is published and nothing arrives
_BITS = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
_OF_A_WARP = ("shfl", "vote", "ldmatrix", "mma", "wgmma")


def _are_whole_warps(threads):
    return not (np.bincount(threads // 32) % 32).any()


@cache
def _literal(operand):
    return int(operand[2:], 16) if operand[:2] in ("0f", "0d") else int(operand.rstrip("U"), 0)


class Machine(Hopper):
    ENDED = _ENDED

    def __init__(self, source, blocks, threads, shared_bytes, arguments, arrays, unsettled):
        assert len(arguments) == source.argument_bytes
        count = blocks * threads
        constants = {n: np.frombuffer(c, np.uint8).copy() for n, c in source.constants.items()}
        self.source = source
        self.arguments = arguments
        self.block_size = threads
        self.active = everyone = np.arange(count)
        self.registers = {"%tid.x": everyone % threads, "%ctaid.x": everyone // threads}
        self.symbols = {"%ntid.x": threads, "%nctaid.x": blocks, "%dynamic_smem_size": shared_bytes}
        self.symbols |= source.parameters | source.shared | dict.fromkeys(source.local, 0)
        self.symbols |= {name: array.ctypes.data for name, array in constants.items()}
        self.spaces = {
            "global": Global([*arrays, *constants.values()], unsettled),
            "shared": Shared(count, source.static_bytes + shared_bytes, threads),
            "local": Local(count, sum(source.local.values())),
        }
        self.counters, self.groups = np.zeros((2, count), int)  # each thread's instruction, and its groups of copies
        self.copies = []
        self.barriers = Barriers(threads)
        self.has_polled, self.is_spinning, self.may_pass = np.zeros((3, count), bool)
        self.idle_turns = 0
        self.is_early = np.full(count, any(line[1:3] == ("griddepcontrol", ["wait"]) for line in source.instructions))
        self.spaces["global"].is_early = self.is_early
        self.start_hopper()

    @np.errstate(all="ignore")
    def run(self):
        stops = set(self.source.labels.values())
        while self.counters.min() < _ENDED:
            at, together = self._next_to_run()
            waits = ("bar", "barrier", *(() if _are_whole_warps(together) else _OF_A_WARP))
            while True:
                guard, name, modifiers, operands = self.source.instructions[at]
                at += 1
                self.active = together
                if guard:
                    self.active = together[self.read(guard.lstrip("!"), "pred") != guard.startswith("!")]
                if name in ("bra", "ret"):
                    target = self.source.labels[operands[0]] if operands else _ENDED
                    self.counters[together] = at
                    self.counters[self.active] = target
                    if target < at:
                        self.is_spinning[self.active] = self.has_polled[self.active]
                        self.has_polled[self.active] = False
                    break
                if self.active.size:
                    getattr(self, f"_{name}", self._uniform)(name, modifiers, *operands)
                if at in stops or self.source.instructions[at][1] in waits:
                    self.counters[together] = at
                    break
        assert not self.copies, "the kernel ended with copies under way"
        self.barriers.require_settled()
        self.require_stores_ended()
        if self.is_early.any():
            raise Fault("a thread ended without awaiting the earlier kernel")

    def _next_to_run(self):
        """Threads that poll in a loop stand back until no others can go on."""
        while True:
            counters = np.where(self.is_spinning, _ENDED, self.counters)
            while (at := counters.min()) < _ENDED:
                threads = np.flatnonzero(counters == at)
                ready = self._ready(at, threads)
                if ready.size:
                    return at, ready
                counters[threads] = _ENDED
            if not self.is_spinning.any():
                raise Fault(f"only some threads reached {self.source.instructions[self.counters.min()][1]}")
            self.is_spinning[:] = False
            self.idle_turns += 1
            if self.idle_turns > _MOST_IDLE_TURNS:
                raise Fault("the kernel hangs")

    def _ready(self, at, threads):
        """Those that have the rest of their block at a barrier, or the rest of their warp where they need it."""
        _, name, modifiers, operands = self.source.instructions[at]
        if name == "barrier" and "wait" in modifiers:
            return self.with_whole_clusters(threads)
        if name == "bar" and operands[1:]:
            return self._at_counted_barrier(threads, operands)
        if name == "bar" and "warp" not in modifiers:
            groups, size = threads // self.block_size, self.block_size
        elif name == "bar" or name in _OF_A_WARP:
            groups, size = threads // 32, 32
        else:
            return threads
        return threads[np.bincount(groups)[groups] == size]

    def _at_counted_barrier(self, threads, operands):
        """Its warps may wait at different instructions."""
        lines = self.source.instructions
        places = [at for at in np.unique(self.counters) if at < _ENDED and lines[at][1::2] == ("bar", operands)]
        waiting = np.flatnonzero(np.isin(self.counters, places) & ~self.may_pass)
        blocks = waiting // self.block_size
        is_complete = np.bincount(blocks)[blocks] == int(operands[1])
        self.may_pass[waiting[is_complete]] = True
        self.spaces["shared"].barrier(np.unique(blocks[is_complete]))
        return threads[self.may_pass[threads]]

    def read(self, operand, kind):
        dtype = dtype_of(kind)
        if operand in self.registers:
            bits = self.registers[operand][self._where]
        else:
            bits = np.empty(self.active.size, np.uint64)
            bits.fill((self.symbols[operand] if operand in self.symbols else _literal(operand)) % 2**64)
        return (bits & 1 if kind == "pred" else bits).astype(_BITS[dtype.itemsize]).view(dtype)

    def write(self, register, values, kind):
        values = values.astype(dtype_of(kind), copy=False)
        bits = values if kind[0] == "s" else values.view(_BITS[values.itemsize])  # a signed one extends its sign
        if register not in self.registers:
            self.registers[register] = np.full(self.counters.size, 2**64 - 1, np.uint64)
        self.registers[register][self._where] = bits

    @property
    def _where(self):
        """The active threads. A slice is several times faster than a list of them all."""
        return slice(None) if self.active.size == self.counters.size else self.active

    def _uniform(self, name, modifiers, target, *sources):
        assert name in UNIFORM and not {"sat", "cc"} & set(modifiers), f"cannot emulate {name}.{'.'.join(modifiers)}"
        kind = result = modifiers[-1]
        if "wide" in modifiers:
            result = f"{kind[0]}{2 * int(kind[1:])}"
        values = [self.read(source, result if index == 2 else kind) for index, source in enumerate(sources)]
        if "hi" in modifiers:
            self.write(target, values[0].astype(object) * values[1].astype(object) >> int(kind[1:]), kind)
        else:
            self.write(target, UNIFORM[name](*(value.astype(dtype_of(result), copy=False) for value in values)), result)

    def _mad(self, name, modifiers, target, *sources):
        """With `cc` it sets the carry, which `madc` adds."""
        if name == "mad" and "cc" not in modifiers:
            self._uniform(name, modifiers, target, *sources)
            return
        a, b, c = (self.read(source, "u32").astype(np.uint64) for source in sources)
        total = (a * b >> 32 if "hi" in modifiers else a * b % 2**32) + c
        if name == "madc":
            total += self.read("%carry", "u32")
        self.write(target, total, "u32")
        if "cc" in modifiers:
            self.write("%carry", total >> 32, "u32")

    _madc = _mad

    def _mov(self, name, modifiers, target, source):
        kind = modifiers[-1]
        if isinstance(source, list):
            parts = [self.read(part, f"b{int(kind[1:]) // len(source)}") for part in source]
            self.write(target, np.column_stack(parts).view(dtype_of(kind))[:, 0], kind)
        elif isinstance(target, list):
            self._spread(target, self.read(source, kind)[:, None], f"b{int(kind[1:]) // len(target)}")
        else:
            self.write(target, self.read(source, kind), kind)

    def _spread(self, targets, rows, kind):
        for target, values in zip(targets, np.ascontiguousarray(rows).view(dtype_of(kind)).T, strict=True):
            self.write(target, values, kind)

    def _shl(self, name, modifiers, target, source, amount):
        values = self.read(source, modifiers[-1])
        kind = modifiers[-1]
        shift = np.left_shift if name == "shl" else np.right_shift
        self.write(target, shift(values, self.read(amount, "u32").astype(values.dtype)), kind)

    _shr = _shl

    def _bfi(self, name, modifiers, target, field, base, start, length):
        kind = modifiers[-1]
        mask = (1 << int(length)) - 1 << int(start)
        base = self.read(base, kind)
        self.write(target, self.read(field, kind) << int(start) & mask | base ^ base & mask, kind)

    def _bfe(self, name, modifiers, target, source, start, length):
        kind = modifiers[-1]
        spare = int(kind[1:]) - int(length)
        self.write(target, self.read(source, kind) << spare - int(start) >> spare, kind)

    def _prmt(self, name, modifiers, target, low, high, selector):
        assert modifiers == ["b32"]
        both = np.column_stack([self.read(low, "b32"), self.read(high, "b32")])
        picks = self.read(selector, "b32")
        picks = picks[:, None] >> np.arange(0, 16, 4) & 15
        assert picks.max() < 8, "cannot emulate the spreading of a sign"
        self.write(target, np.take_along_axis(both.view("u1"), picks, 1).view("u4")[:, 0], "b32")

    def _lop3(self, name, modifiers, target, a, b, c, table):
        assert int(table) == 0xEA, f"cannot emulate the truth table {table}"
        self.write(target, self.read(a, "b32") & self.read(b, "b32") | self.read(c, "b32"), "b32")

    def _setp(self, name, modifiers, target, a, b):
        test, kind = modifiers
        self.write(target, compared(test, self.read(a, kind), self.read(b, kind)), "pred")

    def _selp(self, name, modifiers, target, a, b, choice):
        (kind,) = modifiers
        self.write(target, np.where(self.read(choice, "pred"), self.read(a, kind), self.read(b, kind)), kind)

    def _cvt(self, name, modifiers, target, source, low=None):
        *rounding, result, kind = modifiers
        if result.removesuffix("x2") in ("f16", "bf16"):
            assert rounding in (["rn"], ["rn", "relu"]), f"cannot emulate cvt.{'.'.join(modifiers)}"
            reals = np.column_stack([self.read(part, kind) for part in (low, source) if part])
            halves = to_half(np.maximum(reals, 0) if "relu" in rounding else reals, result.removesuffix("x2"))
            bits = f"b{16 * halves.shape[1]}"
            self.write(target, halves.view(dtype_of(bits))[:, 0], bits)
            return
        values = self.read(source, kind)
        if len(rounding) == 1 and rounding[0] in CONVERSIONS and kind.startswith("f"):
            values = CONVERSIONS[rounding[0]](values)
        else:
            assert rounding in ([], ["rn"], ["rna"]), f"cannot emulate cvt.{'.'.join(modifiers)}"
        if result == "tf32":
            self.write(target, to_tf32(values), "b32")
        else:
            self.write(target, values, result)

    def _cvta(self, name, modifiers, target, source):
        window = _WINDOWS[modifiers[-2]]
        self.write(target, self.read(source, "s64") + (-window if "to" in modifiers else window), "s64")

    def _located(self, modifiers, operand):
        base, _, offset = operand.strip("[]").partition("+")
        is_short = base.startswith("%r") and not base.startswith("%rd")
        addresses = self.read(base, "s32" if is_short else "s64").astype(np.int64) + int(offset or 0)
        for space in _WINDOWS:
            if space in modifiers:
                return self.spaces[space], addresses
        space = next(name for name, window in _WINDOWS.items() if window == addresses[0] >> 60 << 60)
        return self.spaces[space], addresses - _WINDOWS[space]

    def _ld(self, name, modifiers, target, address):
        targets = target if isinstance(target, list) else [target]
        kind = modifiers[-1]
        size = len(targets) * dtype_of(kind).itemsize
        if "param" in modifiers:
            start = self.source.parameters[address.strip("[]")]
            data = np.frombuffer(self.arguments, np.uint8, size, start)[None].repeat(self.active.size, 0)
        else:
            space, addresses = self._located(modifiers, address)
            data = space.load(self.active, addresses, size)
            if "relaxed" in modifiers:
                self.has_polled[self.active] = (data.view("u4") == MISSING).any(1) | self.has_polled[self.active]
        self._spread(targets, data, kind)

    def _griddepcontrol(self, name, modifiers):
        if modifiers == ["wait"]:
            self.is_early[self.active] = False

    def _prefetch(self, name, modifiers, address):
        space, addresses = self._located(modifiers, address)
        space.find(addresses, 1)

    def _st(self, name, modifiers, address, source, *barrier):
        if "async" in modifiers:
            return self.send(modifiers[-1], address, source, *barrier)
        space, addresses = self._located(modifiers, address)
        values = [self.read(part, modifiers[-1]) for part in (source if isinstance(source, list) else [source])]
        space.store(self.active, addresses, np.column_stack(values).view(np.uint8))
        self.idle_turns = 0

    def _atom(self, name, modifiers, target, address, operand):
        """The threads take turns."""
        space, addresses = self._located(modifiers, address)
        assert space is self.spaces["global"], "cannot emulate an atomic in shared memory"
        dtype = dtype_of(modifiers[-1])
        content, places = space.find(addresses, dtype.itemsize)
        found = self.read(operand, modifiers[-1])
        for turn, place in enumerate(places):
            entry = content[place : place + dtype.itemsize].view(dtype)
            found[turn], entry[0] = entry[0], UNIFORM[modifiers[-2]](entry[0], found[turn])
        self.write(target, found, modifiers[-1])

    def _red(self, name, modifiers, address, operand):
        self._atom(name, modifiers, "_", address, operand)

    def _membar(self, name, modifiers):
        """Every write shows at once."""

    _fence = _membar

    def _createpolicy(self, name, modifiers, target, fraction):
        self.write(target, self.read("0", "b64"), "b64")

    def _mbarrier(self, name, modifiers, *operands):
        target, address, *numbers = ("_", *operands) if modifiers[0] == "init" else operands
        arguments = *self.in_cluster(address), *(self.read(n, "u32") for n in numbers)
        if modifiers[0] == "try_wait":
            have_ended = self.barriers.have_ended(*arguments)
            self.has_polled[self.active] |= ~have_ended
            self.write(target, have_ended, "pred")
        else:
            getattr(self.barriers, modifiers[0])(*arguments)
            self.idle_turns = 0

    def _copy_in_bulk(self, target, source, sizes, barrier, policy):
        """Each thread's copy lands when its barrier is next asked."""
        targets, barriers = (self._located(["shared"], operand)[1] for operand in (target, barrier))
        for index, (thread, chunks) in enumerate(self._bulk_chunks(source, sizes)):
            threads = np.full(len(chunks), thread)
            places = targets[index] + 16 * np.arange(len(chunks))
            land = self.spaces["shared"].start_bulk_copy(threads, places, chunks)
            self.barriers.add_copy(thread, barriers[index], chunks.size, land)

    def _bulk_chunks(self, source, sizes):
        sources = self._located(["global"], source)[1]
        for thread, start, size in zip(self.active, sources, self.read(sizes, "s32"), strict=True):
            if size <= 0 or size % 16:
                raise Fault(f"a bulk copy of {size} bytes")
            addresses = start + np.arange(0, size, 16)
            yield thread, self.spaces["global"].load(np.full(addresses.size, thread), addresses, 16)

    def _cp(self, name, modifiers, *operands):
        if modifiers[1:3] == ["bulk", "prefetch"]:
            list(self._bulk_chunks(*operands))
        elif modifiers[1] == "bulk" and modifiers[2] in ("tensor", "commit_group", "wait_group"):
            self.copy_boxes(modifiers, *operands)
        elif modifiers[1] == "bulk":
            self._copy_in_bulk(*operands)
        elif modifiers[1] == "commit_group":
            self.groups[self.active] += 1
        elif modifiers[1] == "wait_group":
            awaited = np.zeros_like(self.groups)
            awaited[self.active] = self.groups[self.active] - int(operands[0])
            for threads, groups, end in self.copies:
                end(ending := groups < awaited[threads])
                groups[ending] = _ENDED
            self.copies = [copy for copy in self.copies if copy[1].min() < _ENDED]
        else:
            target, source, size, used = operands
            data = np.zeros((self.active.size, int(size)), np.uint8)
            reads = self.read(used, "u32") > 0
            if reads.any():
                addresses = self._located(["global"], source)[1][reads]
                data[reads] = self.spaces["global"].load(self.active[reads], addresses, int(size))
            end = self.spaces["shared"].start_copy(self.active, self._located(["shared"], target)[1], data)
            self.copies.append((self.active, self.groups[self.active], end))

    def _whole(self, size, name):
        """The warps or blocks that are running, each of which must be whole."""
        groups = np.flatnonzero(np.bincount(self.active // size))
        if groups.size * size != self.active.size or self.block_size % size:
            raise Fault(f"only some threads reached {name}")
        return groups

    def _bar(self, name, modifiers, *operands):
        if operands[1:]:
            self.may_pass[self.active] = False
        elif "warp" not in modifiers:
            self.spaces["shared"].barrier(np.unique(self.active // self.block_size))

    def _shfl(self, name, modifiers, targets, source, mask, clamp, members):
        self._whole(32, name)
        own, mask = np.arange(self.active.size), self.read(mask, "s32") & 31
        partners = {"bfly": own ^ mask, "idx": own & -32 | mask}[modifiers[1]]
        self.write(targets.partition("|")[0], self.read(source, "b32")[partners], "b32")

    def _vote(self, name, modifiers, target, choice, members):
        assert modifiers[1] in ("ballot", "any")
        self._whole(32, name)
        ballots = np.packbits(self.read(choice, "pred"), bitorder="little").view("u4")
        self.write(target, (ballots if "ballot" in modifiers else ballots != 0).repeat(32), modifiers[-1])

    def _count_in_block(self, name, modifiers, target, choice):
        """The second half of bar.red.popc."""
        self._whole(self.block_size, name)
        counts = self.read(choice, "pred").reshape(-1, self.block_size).sum(1)
        self.write(target, counts.repeat(self.block_size), "u32")

    def _popc(self, name, modifiers, target, source):
        self.write(target, np.bitwise_count(self.read(source, modifiers[-1])), "u32")

    def _ldmatrix(self, name, modifiers, targets, address):
        assert [word for word in modifiers[2:] if word != "trans"] == ["m8n8", "x4", "shared", "b16"]
        self._whole(32, name)
        space, addresses = self._located(modifiers, address)
        halves = space.load(self.active, addresses, 16).view("u2").reshape(-1, 4, 8, 8)
        squares = (halves.swapaxes(2, 3).copy() if "trans" in modifiers else halves).view("u4").reshape(-1, 4, 32)
        self._spread(targets, squares.transpose(0, 2, 1).reshape(-1, 4), "b32")

    def _mma(self, name, modifiers, targets, a, b, c):
        assert (modifiers[2], modifiers[-2]) in (("m16n8k16", "f16"), ("m16n8k16", "bf16"), ("m16n8k8", "tf32"))
        self._whole(32, name)
        operands = ([self.read(part, kind) for part in parts] for parts, kind in ((a, "b32"), (b, "b32"), (c, "f32")))
        for target, values in zip(targets, matrix_product(*operands, modifiers[-2]), strict=True):
            self.write(target, values, "f32")
