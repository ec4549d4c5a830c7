"""Hopper's instructions for clusters, boxes and warpgroups, as a part of the `Machine`."""

import struct
from collections import defaultdict

import ml_dtypes
import numpy as np

from emulator.memory import Fault

_RANK_BIT = 24  # an address in another block's shared memory has 1 + its rank from this bit on
_FIRST_ARGUMENT = 0x210  # in the constant bank
_MAP = struct.Struct("7Q72x")
_HALVES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}


def tensor_map(shape, itemsize, row_bytes, box):
    """For a matrix at address 0. The real code also starts with the address."""
    assert 0 < min(shape) <= max(shape) <= 2**32 and row_bytes % 16 == 0
    assert box[0] <= 256 and box[1] * itemsize == 128
    return _MAP.pack(0, *shape, itemsize, row_bytes, *box)


def _swizzled(addresses):
    return addresses ^ (addresses >> 7 & 7) << 4


class Hopper:
    def start_hopper(self):
        if self.counters.size % (self.block_size * self.source.cluster):
            raise Fault("the clusters do not divide the grid")
        self.cluster_arrivals = np.zeros_like(self.counters)
        self.box_stores = defaultdict(list)  # by thread: the functions that end them
        self.products = defaultdict(lambda: [[]])  # by a warp's first thread: groups of what they read

    def _cluster_of(self, threads):
        return threads // (self.block_size * self.source.cluster)

    def with_whole_clusters(self, threads):
        """Those whose clusters have arrived at the barrier as often as they have."""
        least = self.cluster_arrivals.reshape(-1, self.block_size * self.source.cluster).min(1)
        return threads[least[self._cluster_of(threads)] >= self.cluster_arrivals[threads]]

    def _barrier(self, name, modifiers):
        self.cluster_arrivals[self.active] += "arrive" in modifiers

    def _mapa(self, name, modifiers, target, address, rank):
        ranks = self.read(rank, "u32")
        if ranks.max() >= self.source.cluster:
            raise Fault("a rank outside the cluster")
        self.write(target, self.read(address, "u32") | ranks + 1 << _RANK_BIT, "u32")

    def _first_of_rank(self, threads, ranks):
        firsts = (self._cluster_of(threads) * self.source.cluster + ranks) * self.block_size
        if (self.counters[firsts] >= self.ENDED).any():
            raise Fault("a write to a block that has ended")
        return firsts

    def in_cluster(self, operand):
        """For each active thread, a thread of the block that its address names, and the address there."""
        ranks, addresses = np.divmod(self._located(["shared"], operand)[1], 1 << _RANK_BIT)
        return self._first_of_rank(self.active, ranks - 1) if ranks.any() else self.active, addresses

    def send(self, kind, address, source, barrier):
        (threads, addresses), (_, barriers) = self.in_cluster(address), self.in_cluster(barrier)
        for index, data in enumerate(self.read(source, kind)[:, None, None].view(np.uint8)):
            land = self.spaces["shared"].start_bulk_copy(threads[[index]], addresses[[index]], data)
            self.barriers.add_copy(threads[index], barriers[index], data.size, land)
        self.idle_turns = 0

    def _boxes(self, place, tensor, coordinates):
        """For each thread's box: its items' places in shared and global memory, which are inside, and their size."""
        starts = self._located(["shared"], place)[1]
        corners = np.column_stack([self.read(coordinate, "s32") for coordinate in coordinates]).tolist()
        for start, at, corner in zip(starts, self.read(tensor.strip("["), "s64"), corners, strict=True):
            address, row_count, column_count, itemsize, row_bytes, *box = _MAP.unpack_from(self.arguments, at)
            if start % 1024 or (_FIRST_ARGUMENT + at) % 64 or address % 16:
                raise Fault("a misaligned box, tensor map or matrix")
            rows, columns = (np.indices(box).reshape(2, -1).T + corner[::-1]).T
            inside = (rows >= 0) & (rows < row_count) & (columns >= 0) & (columns < column_count)
            addresses = address + rows * row_bytes + columns * itemsize
            yield _swizzled(start + itemsize * np.arange(rows.size)), addresses[inside], inside, itemsize

    def copy_boxes(self, modifiers, *operands):
        if modifiers[2] == "wait_group":
            for thread in self.box_stores.keys() & set(self.active.tolist()):
                while len(self.box_stores[thread]) > int(operands[0]):
                    self.box_stores[thread].pop(0)()
        elif modifiers[2] == "tensor":
            (self._store_boxes if "bulk_group" in modifiers else self._load_boxes)(*operands)

    def _load_boxes(self, place, tensor, coordinates, _, barrier, ranks=None):
        barriers = self._located(["shared"], barrier)[1]
        for thread, barrier, box in zip(self.active, barriers, self._boxes(place, tensor, coordinates), strict=True):
            places, addresses, inside, itemsize = box
            data = np.zeros((places.size, itemsize), np.uint8)
            if inside.any():
                data[inside] = self.spaces["global"].load(np.full(addresses.size, thread), addresses, itemsize)
            chunks, places = data.reshape(-1, 16), places[:: 16 // itemsize]
            targets = [thread]
            if ranks:
                targets = self._first_of_rank(thread, np.flatnonzero(int(ranks) >> np.arange(16) & 1))
            for target in targets:
                land = self.spaces["shared"].start_bulk_copy(np.full(places.size, target), places, chunks)
                self.barriers.add_copy(target, barrier, chunks.size, land)

    def _store_boxes(self, tensor, coordinates, _, place):
        """Each is a group of its own, and reads its shared memory as late as it may."""

        def end(thread, places, addresses, inside, itemsize):
            data = self.spaces["shared"].read_in_bulk(thread, places, itemsize)[inside]
            if inside.any():
                self.spaces["global"].store(np.full(addresses.size, thread), addresses, data)

        for thread, box in zip(self.active, self._boxes(place, tensor, coordinates), strict=True):
            self.box_stores[thread].append(lambda thread=thread, box=box: end(thread, *box))

    def _wgmma(self, name, modifiers, *operands):
        """The sums are added at once, but the operands must stay as they are until the wait."""
        firsts = 32 * self._whole(32, name)
        if modifiers[0] == "mma_async":
            self._add_products(firsts, _HALVES[modifiers[-1]], *operands)
        for first in firsts:
            groups = self.products[first]
            if modifiers[0] == "commit_group":
                groups.append([])
            while modifiers[0] == "wait_group" and len(groups) > int(operands[0]) + 1:
                for places, chunks in groups.pop(0):
                    if not np.array_equal(self.spaces["shared"].read_in_bulk(first, places, 16), chunks):
                        raise Fault("a race in shared memory: a write of what the tensor cores are reading")

    def _add_products(self, firsts, half, registers, left, right, *options):
        assert options == ("1", "1", "1", "0", "0")

        def operand(first, descriptor, rows):
            assert descriptor >> 62 == 1, "cannot emulate another swizzle"
            start, step = (16 * (descriptor >> bit & 0x3FFF) for bit in (0, 32))
            places = _swizzled(start + (rows // 8 * step + rows % 8 * 128)[:, None] + [0, 16]).ravel()
            chunks = self.spaces["shared"].read_in_bulk(first, places, 16)
            self.products[first][-1].append((places, chunks))
            return chunks.view(half).reshape(-1, 16).astype(float)

        sums = np.array([self.read(register, "f32") for register in registers])
        lefts, rights = (self.read(descriptor, "u64")[::32].tolist() for descriptor in (left, right))
        for warp, first in enumerate(firsts):
            rows = first % self.block_size // 32 % 4 * 16 + np.arange(16)
            product = operand(first, lefts[warp], rows) @ operand(first, rights[warp], np.arange(2 * len(sums))).T
            sums[:, 32 * warp :][:, :32] += product.reshape(2, 8, -1, 4, 2).transpose(2, 0, 4, 1, 3).reshape(-1, 32)
        for register, values in zip(registers, sums, strict=True):
            self.write(register, values, "f32")

    def require_stores_ended(self):
        if any(self.box_stores.values()):
            raise Fault("the kernel ended with copies under way")
