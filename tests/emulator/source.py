"""PTX text as a list of instructions."""

import re
from typing import NamedTuple


class Instruction(NamedTuple):
    guard: str  # a predicate, perhaps after "!", or ""
    name: str
    modifiers: list[str]
    operands: list  # each a string, or a list of them for a vector


class Source:
    def __init__(self, ptx):
        ptx = re.sub(r"//.*", "", ptx)
        ptx = re.sub(r"\{\s*\.reg \.pred\s+%p1;[^}]*\}", lambda scope: scope[0].replace("%p1", "%scoped"), ptx)
        ptx = re.sub(r"bar\.red\.popc\.u32\s+(\S+), 0,", r"bar.sync 0; count_in_block \1,", ptx)
        head, _, rest = ptx.partition(".entry")
        declared, _, body = rest.partition("{")
        self.parameters = {}  # each one's place in the argument block
        offset = 0
        for bits, name in re.findall(r"\.param \.[a-z](\d+) (?:\.ptr .*?\.align \d+ )?([\w$]+)", declared):
            size = int(bits) // 8
            self.parameters[name] = offset + -offset % size
            offset = self.parameters[name] + size
        self.argument_bytes = offset
        self.cluster = int(size[1]) if (size := re.search(r"\.reqnctapercluster (\d+)", declared)) else 1
        self.shared = {}  # each array's place in shared memory. The dynamic ones lie after the others.
        self.static_bytes = 0
        for name, size in re.findall(r"\.shared .*\.b8 ([\w$]+)\[(\d+)\];", ptx):
            self.shared[name] = self.static_bytes
            self.static_bytes += int(size) + -int(size) % 16
        self.shared |= dict.fromkeys(re.findall(r"\.extern \.shared .* ([\w$]+)\[\]", head), self.static_bytes)
        self.local = {name: int(size) for name, size in re.findall(r"\.local .*?([\w$]+)\[(\d+)\];", body)}
        self.constants = {
            name: bytes(map(int, values.split(","))).ljust(int(size), b"\0")
            for name, size, values in re.findall(r"\.global .*\.b8 ([\w$]+)\[(\d+)\] = \{(.*)\}", head)
        }
        self.instructions = []
        self.labels = {}
        for statement in re.sub(r":\s", ":;", body).split(";"):
            statement = statement.strip().lstrip("{} \t\n")
            if statement.endswith(":"):
                self.labels[statement[:-1]] = len(self.instructions)
            elif statement and not statement.startswith("."):
                self.instructions.append(_instruction(statement))


def _instruction(statement):
    guard, opcode, rest = re.fullmatch(r"(?:@(\S+)\s+)?(\S+)\s*(.*)", statement, re.DOTALL).groups("")
    name, *modifiers = opcode.split(".")
    operands = [
        re.findall(r"[^{},\s]+", text) if text.startswith("{") else text
        for text in re.findall(r"\{.*?\}|[^,\s]+", rest)
    ]
    return Instruction(guard, name, modifiers, operands)
