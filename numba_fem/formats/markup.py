"""Parsing XML, which declares its own encoding."""

from xml.etree.ElementTree import Element, ParseError, XMLParser

from numba_fem.runtime.errors import InputError

_CHUNK = 1 << 30  # the parser counts bytes in 32 bits


def root_of(content: bytes) -> Element:
    parser = XMLParser()
    content = content.lstrip()
    try:
        for start in range(0, len(content), _CHUNK):
            parser.feed(content[start : start + _CHUNK])
        return parser.close()
    except ParseError as error:
        raise InputError(f"it is cut short, or is not XML in the encoding that it declares ({error})") from error
