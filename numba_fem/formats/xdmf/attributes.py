"""The attributes of a grid that have an integer for each cell."""

from typing import Any
from xml.etree.ElementTree import Element

from numpy.typing import NDArray

from numba_fem.formats.xdmf.items import Unavailable, XdmfDocument, setting
from numba_fem.runtime.errors import warn


def integer_attributes(document: XdmfDocument, grid: Element, source: str) -> dict[str, NDArray[Any]]:
    """Fields of reals are not read, so the files that hold them need not be there."""
    arrays = {}
    for attribute in grid.findall("Attribute"):
        name = attribute.get("Name", "")
        is_scalar = setting(attribute, "AttributeType", "Type", default="scalar") == "scalar"
        if setting(attribute, "Center") != "cell" or not is_scalar:
            continue
        try:
            items = document.items(attribute)
            if len(items) == 1 and document.holds_integers(items[0]):
                arrays[name] = document.arrays(attribute)[0]
        except Unavailable as error:
            warn(f"{source}: attribute {name!r} gives no sets, as {error}")
    return arrays
