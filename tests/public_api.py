"""Lists the public API, a line for each name, and compares it with the record in public_api.txt.

Run this file to record additions. It refuses a break, which has to be made in the record by hand.
"""

import argparse
import ast
import inspect
import re
import sys
from pathlib import Path
from unittest import mock

import numba_fem as fem
import numba_fem.cli.ccx
import numba_fem.torch
import numba_nn as nn
import numba_nn.cli
from numba_fem import runtime
from numba_fem.analysis.design.design import Step
from numba_fem.mesh.files.reading import Converted
from numba_fem.parallel.partition import Subdomain
from numba_fem.runtime.public import Public
from numba_fem.runtime.replay.differences import Difference
from numba_nn.mlp.network import NetworkStep
from numba_nn.transformer.config import Config

RECORD = Path(__file__).with_suffix(".txt")

# Users get these from calls, or derive nothing from them, so their constructors are not public.
NOT_CONSTRUCTED = {
    *(fem.Compression, fem.Condition, fem.Deck, fem.Design, fem.Effective, fem.Faces, fem.Image, fem.LooseParts),
    *(fem.Buckling, fem.LinearSystem, fem.NonlinearResult, fem.torch.TensorResult),
    *(fem.Material, fem.Modes, fem.Operator, fem.Part, fem.Partition, fem.Result, fem.StoredOperator),
    *(nn.Conversation, nn.GPT2, nn.Llama, nn.Tokenizer, runtime.Replayed),
}
NESTED = {
    "numba_fem.Design.steps[i]": Step,
    "numba_fem.from_meshio(other)": Converted,
    "numba_fem.Partition[i]": Subdomain,
    "numba_fem.runtime.Replayed.differences[i]": Difference,
    "numba_nn.GPT2.config": Config,
    "numba_nn.MLP.steps[i]": NetworkStep,
}
_ONLY = {Config: {"layers", "heads", "width", "context", "vocabulary"}, fem.torch.Solve: {"forward", "solve"}}
_CALL = re.compile(r"[\w.]+\(")
_PROTOCOLS = {"__call__", "__enter__", "__getitem__", "__iter__", "__len__", "__matmul__"}


def exported():
    modules = {"numba_fem": fem, "numba_fem.tensor": fem.tensor, "numba_fem.runtime": runtime, "numba_nn": nn}
    modules["numba_fem.torch"] = fem.torch
    return {f"{prefix}.{name}": getattr(module, name) for prefix, module in modules.items() for name in module.__all__}


def classes():
    return {name: value for name, value in exported().items() if inspect.isclass(value)} | NESTED


def members(kind):
    """The names that a class adds to those of its public bases."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("numba_")]
    inherited = {name for base in ours[1:] if base in classes().values() for name in members(base)}
    names = {name for base in ours for name in [*vars(base), *inspect.get_annotations(base), *_assigned(base)]}
    if issubclass(kind, Public):
        assert not {name for name in dir(kind) if name[0] != "_"} - names, f"{kind} lists a member that it lacks"
    listed = _ONLY.get(kind) or (dir(kind) if issubclass(kind, Public) else names)
    return sorted(({name for name in listed if name[0] != "_"} | names & _PROTOCOLS) - inherited)


def _assigned(kind):
    nodes = ast.walk(ast.parse(inspect.getsource(kind)))
    stored = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
    return [node.attr for node in stored if getattr(node.value, "id", "") == "self"]


def _parameters(function):
    kept = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values() if p.name != "self"]
    return str(inspect.Signature(kept))


def _python_lines():
    for name, value in exported().items():
        is_called = inspect.isfunction(value) or not (value in NOT_CONSTRUCTED or value.__init__ is ValueError.__init__)
        yield name + (_parameters(value) if is_called and callable(value) else "")
    for name, kind in classes().items():
        bases = [base for base in kind.__mro__[1:] if base in (*classes().values(), ValueError, RuntimeError)]
        if bases:
            yield f"{name} derives from {bases[0].__name__}"
        if issubclass(kind, tuple) and kind not in _ONLY:
            yield f"{name} unpacks as {', '.join(kind._fields)}"
        for member in members(kind):
            value = getattr(kind, member, None)
            yield f"{name}.{member}" + (_parameters(value) if callable(value) else "")


def _parser_of(main):
    def caught(parser, *_, **__):
        raise GeneratorExit(parser)  # which no command takes for a crash

    with mock.patch.object(argparse.ArgumentParser, "parse_known_args", caught):
        try:
            main(["--help"])
        except GeneratorExit as stop:
            return stop.args[0]


def _command_lines(parser, command):
    places = 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield f"{command} {name}"
                yield from _command_lines(subparser, f"{command} {name}")
        elif not isinstance(action, argparse._HelpAction):
            places += not action.option_strings
            values = {None: 1, "?": "0 or 1", "+": "1 or more", "*": "any number of"}.get(action.nargs, action.nargs)
            for name in action.option_strings or [f"argument {places}"]:
                default = "" if action.default in (None, argparse.SUPPRESS) else f", by default {action.default}"
                yield f"{command} {name}" + (f" takes {values} value{'s' * (values != 1)}{default}" if values else "")
                yield from (f"{command} {name} may be {choice}" for choice in action.choices or ())


def current():
    commands = {"numba-fem": numba_fem.cli.main, "numba-ccx": numba_fem.cli.ccx.main, "numba-nn": numba_nn.cli.main}
    flags = [line for name, main in commands.items() for line in _command_lines(_parser_of(main), name)]
    return sorted(set(_python_lines())) + flags


def recorded():
    return RECORD.read_text(encoding="utf-8").splitlines()


def breaks(old, new):
    """What a program that was written for the lines `old` would miss in `new`."""
    now = {line.partition("(")[0]: line for line in new}
    found = [(line, now.get(line.partition("(")[0])) for line in old if line not in new]
    return [f"{was} is {f'now {line}' if line else 'gone'}" for was, line in found if not _extends(was, line)]


def _extends(old, new):
    """Whether a call has only gained defaults, and optional parameters that leave the others in their places."""
    if not (new and _CALL.match(old) and _CALL.match(new)):
        return False
    was, now = (inspect.signature(eval(f"lambda {text.partition('(')[2][:-1]}: 0")).parameters for text in (old, new))
    now = {name: p.replace(default=p.empty) if was.get(name, p).default is p.empty else p for name, p in now.items()}
    by_place = [name for name, parameter in was.items() if parameter.kind == parameter.POSITIONAL_OR_KEYWORD]
    return (
        list(now)[: len(by_place)] == by_place
        and all(now.get(name) == parameter for name, parameter in was.items())
        and all(parameter.default is not parameter.empty for name, parameter in now.items() if name not in was)
    )


if __name__ == "__main__":
    lines = current()
    if broken := breaks(recorded(), lines):
        sys.exit("\n".join(["not recorded, since programs that use these would break:", *broken]))
    RECORD.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
