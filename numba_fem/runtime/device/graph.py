"""Launches chained into CUDA graphs, which the host replays with one call."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from numba_fem.runtime.device.driver import DEFAULT_STREAM, Context, api, check
from numba_fem.runtime.replay import launch_hook


class _Recording(threading.local):
    graph: CudaGraph | None = None


recording = _Recording()


class CudaGraph:
    """The launches that `work` makes in this thread, chained into a CUDA graph that a call replays.

    Nodes are added directly. The driver's stream capture would break whenever another thread synchronised. A step on
    the host, such as a message, ends one graph and starts the next.
    """

    def __init__(self, context: Context, work: Callable[[], None]) -> None:
        self._context = context
        self._graph: Any = None
        self._last: list[Any] = []
        self._steps: list[Any] = []  # executable graphs, and functions
        self.kernel_nodes: list[tuple[object, Any]] = []  # each with its launch, which is thereby kept alive
        with context:
            recording.graph = self
            try:
                work()
                self._end_graph()
            finally:
                recording.graph = None
                if self._graph is not None:
                    api.cuGraphDestroy(self._graph)

    def append_kernel(self, launch: object, parameters: Any, starts_early: bool, cooperative: bool) -> None:
        if self._graph is None:
            self._graph = check(api.cuGraphCreate(0))
            self._last = []
        dependencies = [] if starts_early else self._last
        node = check(api.cuGraphAddKernelNode(self._graph, dependencies or None, len(dependencies), parameters))
        if cooperative:
            _make_cooperative(node)
        if starts_early and self._last:
            _add_programmatic_edge(self._graph, self._last, [node])
        self._last = [node]
        self.kernel_nodes.append((launch, node))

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
        """The driver's handle. The graph must have no step on the host."""
        (graph,) = self._steps
        return int(graph)

    def enqueue(self, stream: int) -> None:
        """Launches the graph on a stream. The context must be current."""
        for step in self._steps:
            if callable(step):
                step()
                continue
            answer = api.cuGraphLaunch(step, stream or DEFAULT_STREAM)
            if answer[0]:
                check(answer)


def captured(context: Context, work: Callable[[], None]) -> Callable[[], None]:
    """Replays `work` as a graph on the default stream. It keeps `work`, and so the arrays that the graph points to."""
    graph = CudaGraph(context, work)

    def replay() -> None:
        with context:
            if launch_hook.watcher is None:
                graph.enqueue(0)
            else:
                work()

    return replay


def _make_cooperative(node: Any) -> None:
    value = api.CUkernelNodeAttrValue()
    value.cooperative = 1
    check(api.cuGraphKernelNodeSetAttribute(node, api.CUkernelNodeAttrID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE, value))


def _add_programmatic_edge(graph: Any, earlier: list[Any], later: list[Any]) -> None:
    """A dependency that lets the later kernel start before the earlier one has ended."""
    edge = api.CUgraphEdgeData()
    edge.from_port = api.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
    edge.type = api.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC
    add = getattr(api, "cuGraphAddDependencies_v2", api.cuGraphAddDependencies)  # CUDA 12's name, and CUDA 13's
    check(add(graph, earlier, later, [edge], 1))


def between_launches(context: Context, step: Callable[[], object]) -> None:
    """Runs a step on the host, or adds it to the graph that is being recorded."""
    if recording.graph is not None:
        recording.graph.append_step(step)
    else:
        with context:
            step()


def is_capturing(stream: int) -> bool:
    """Whether launches are being recorded, by us or, on this stream, by another library."""
    return recording.graph is not None or bool(stream and check(api.cuStreamIsCapturing(stream)))
