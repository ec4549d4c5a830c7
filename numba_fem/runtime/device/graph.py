"""Launches chained into CUDA graphs, which the host replays with one call."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from numba_fem.runtime.device.driver import DEFAULT_STREAM, Context, api, check
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.replay.watching import watch

if TYPE_CHECKING:
    from numba_fem.runtime.device.launch import GpuLaunch


class _Recording(threading.local):
    graph: Graph | None = None


recording = _Recording()


class Graph:
    """The launches that `work` makes in this thread, chained into a CUDA graph that a call replays.

    Nodes are added directly. The driver's stream capture would break whenever another thread synchronised. A step on
    the host, such as a message, ends one graph and starts the next.
    """

    def __init__(self, context: Context, work: Callable[[], None]) -> None:
        self._context = context
        self._graph: Any = None
        self._last: list[Any] = []
        self._steps: list[Any] = []  # executable graphs, and functions
        self.kept_alive: list[object] = []
        with context:
            recording.graph = self
            try:
                work()
                self._end_graph()
            finally:
                recording.graph = None
                if self._graph is not None:
                    api.cuGraphDestroy(self._graph)

    def append(self, node: Any, launch: GpuLaunch) -> None:
        if self._graph is None:
            self._graph = check(api.cuGraphCreate(0))
            self._last = []
        before = [] if launch.starts_early else self._last
        added = [check(api.cuGraphAddKernelNode(self._graph, before or None, len(before), node))]
        if launch.starts_early and self._last:
            _link_loosely(self._graph, self._last, added)
        self._last = added
        self.kept_alive.append(launch)

    def append_step(self, step: Callable[[], object]) -> None:
        self._end_graph()
        self._steps.append(step)

    def _end_graph(self) -> None:
        if self._graph is not None:
            self._steps.append(check(api.cuGraphInstantiate(self._graph, 0)))
            self._context.release_with(self, api.cuGraphExecDestroy, self._steps[-1])
            self._release(self._graph)
            self._graph = None

    def _release(self, graph: Any) -> None:
        api.cuGraphDestroy(graph)

    @property
    def executable(self) -> int:
        """The driver's handle, where there is no step on the host."""
        (graph,) = self._steps
        return int(graph)

    def enqueue(self, stream: int) -> None:
        """The context must be current."""
        for step in self._steps:
            if callable(step):
                step()
            elif (answer := api.cuGraphLaunch(step, stream or DEFAULT_STREAM))[0]:
                check(answer)


class Repeater(Graph):
    """A graph for the default stream. It keeps `work`, and so the arrays whose addresses it has."""

    def __init__(self, context: Context, work: Callable[[], None]) -> None:
        super().__init__(context, work)
        self._work = work

    def __call__(self) -> None:
        with self._context:
            if watch.current is None:
                self.enqueue(0)
            else:
                self._work()


def _link_loosely(graph: Any, earlier: list[Any], later: list[Any]) -> None:
    edge = api.CUgraphEdgeData()
    edge.from_port = api.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
    edge.type = api.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC
    add = getattr(api, "cuGraphAddDependencies_v2", api.cuGraphAddDependencies)  # CUDA 12's name, and CUDA 13's
    check(add(graph, earlier, later, [edge], 1))


class MovableGraph(Graph):
    """A graph of launches alone, which takes other late arrays by changing the nodes that name them."""

    def __init__(self, context: Context, launches: Sequence[Any], late: tuple[Array, ...]) -> None:
        self._nodes: list[tuple[GpuLaunch, Any]] = []
        self._pointers = [array.pointer for array in late]

        def work() -> None:
            for launch in launches:
                launch.enqueue(late, 0)

        super().__init__(context, work)

    def append(self, node: Any, launch: GpuLaunch) -> None:
        super().append(node, launch)
        if launch.late_indices:
            self._nodes.append((launch, self._last[0]))

    def _release(self, graph: Any) -> None:
        self._context.release_with(self, api.cuGraphDestroy, graph)  # its nodes name those of the executable one

    def move_to(self, late: tuple[Array, ...]) -> None:
        moved = {index for index, array in enumerate(late) if array.pointer != self._pointers[index]}
        self._pointers = [-1] * len(late)  # in case of an interrupt
        for launch, node in self._nodes:
            if launch.late_indices & moved:
                launch.repoint(self._steps[0], node, late)
        self._pointers = [array.pointer for array in late]


def between_launches(context: Context, step: Callable[[], object]) -> None:
    if recording.graph is not None:
        recording.graph.append_step(step)
    else:
        with context:
            step()


def is_capturing(stream: int) -> bool:
    """Whether launches are being recorded, by us or, on this stream, by another library."""
    return recording.graph is not None or bool(stream and check(api.cuStreamIsCapturing(stream)))
