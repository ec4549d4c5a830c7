"""The XPaths by which one element of an XDMF file refers to another."""

import re
from collections.abc import Callable
from functools import cache
from xml.etree.ElementTree import Element

_STEP = r"""(//?)(\w+)(?:\[([1-9]\d*)\]|\[@(\w+)=(?:"([^"]*)"|'([^']*)')\])?"""


def path_selector(top: Element) -> Callable[[str], list[Element]]:
    """A function from a path to the elements below `top` that it names. It keeps an index of what it has searched.

    ElementTree looks through all siblings for each path, and a file may have a path for each of its time steps.
    """
    by_value = cache(_by_value)

    def select(path: str) -> list[Element]:
        if not re.fullmatch(f"(?:{_STEP})+", path) or re.search(r"//\w+\[\d", path):
            return top.findall("." + path) if path.startswith("/") else []
        found = [top]
        for axis, tag, place, key, *value in re.findall(_STEP, path):
            chosen = slice(int(place) - 1, int(place)) if place else slice(None)
            groups = (by_value(parent, f".{axis}{tag}", key).get("".join(value), []) for parent in found)
            found = list(dict.fromkeys(element for group in groups for element in group[chosen]))
        return found

    return select


def _by_value(parent: Element, step: str, key: str) -> dict[str | None, list[Element]]:
    found: dict[str | None, list[Element]] = {}
    for element in parent.iterfind(step):
        found.setdefault(element.get(key) if key else "", []).append(element)
    return found
