"""One load case of a `Solver`: from its conditions to the solution and the reactions."""

import time
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from numba_fem.analysis.checks.rounding import Lost, lost_to_rounding, softened_moduli
from numba_fem.analysis.conditions import problem
from numba_fem.analysis.conditions.condition import Condition, Entries
from numba_fem.analysis.conditions.restraints import Restraints
from numba_fem.analysis.kept_system import KeptSystem
from numba_fem.analysis.results.state import State
from numba_fem.linalg.refinement import Solved
from numba_fem.runtime.errors import ConvergenceError, InputError
from numba_fem.runtime.host.arrays import Floats

_SAME_MOTION = 1e-4  # of the largest displacement


class Response(NamedTuple):
    state: State
    forces: Entries
    reactions: Entries  # on the user's nodes
    lost: Lost | None
    solved: Solved
    history: list[float]
    ended: float  # the clock, before the copy to the host


class LoadCase(NamedTuple):
    restraints: Restraints
    values: Floats  # of the unknowns that are not solved for
    loads: list[Condition]
    rtol: float
    max_iterations: int | None
    progress: bool | None

    def response(self, kept: KeptSystem) -> Response:
        model = kept.model._replace(linked=self.restraints.linked)
        forces, heating = problem.summed(model, self.loads)
        self.restraints.require_carried(forces)
        history: list[float] = []
        u, solved = kept.solved(self.values, forces, self.rtol, self.max_iterations, history, self.progress)
        ended = time.perf_counter()
        field = kept.system().by_node(model.device.download(u))
        state = State.of(model, field, heating).with_recovered_pressure(model.mesh)
        reactions = problem.on_given_nodes(model, self.restraints.reactions(model.device.download(solved.reaction)))
        held = reactions.indices // model.components
        lost = lost_to_rounding(model.mesh, state, held, carried=np.abs(reactions.values).sum())
        return Response(
            state=state, forces=forces, reactions=reactions, lost=lost, solved=solved, history=history, ended=ended
        )

    def softened_response(self, kept: KeptSystem, first: Response) -> Response | None:
        """With the stiffest parts softer but still rigid, so that rounding keeps their stress. None if that fails."""
        model = kept.model
        communicator = model.mesh.communicator
        moduli = softened_moduli(model.stiffness.modulus, communicator)
        if moduli is None:
            return None
        with suppress(InputError, ConvergenceError), communicator.together("the solve with softer platens"):
            second = self.response(kept.beside(model._replace(stiffness=model.stiffness.changed(modulus=moduli))))
            change = max(communicator.allgather(np.abs(second.state.field - first.state.field).max(initial=0)))
            largest = max(communicator.allgather(np.abs(first.state.field).max(initial=0)))
            if change <= _SAME_MOTION * largest and not second.lost:
                return second
        return None
