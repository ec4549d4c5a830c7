"""Writing the mesh of an Abaqus or CalculiX .inp file."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from numba_fem.formats.export import Export, require_names_fit, runs
from numba_fem.formats.inp.elements import INP_CELLS
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Ints

_LABELS_PER_LINE = 11  # of ten digits each, they fit the 132 characters that CalculiX reads
_FIELD_WIDTH = 20
_CHUNK = 1 << 14


def write_inp(path: Path, export: Export) -> None:
    require_names_fit(export.set_names, 80, '",=*')
    for sets in export.node_sets, export.cell_sets, export.face_sets:
        _require_distinct(sets)
    lacking = [kind for kind in export.solids.kinds if kind not in INP_CELLS]
    if lacking:
        raise InputError(f"this format has no {' and no '.join(lacking)} cells; save as .vtu or .msh")
    labelled_sides = {kind: cell.labelled_sides for kind, cell in INP_CELLS.items()}
    node_ids, cell_ids = export.labels()
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write("*NODE\n")
        for start in range(0, export.node_count, _CHUNK):
            rows = zip(node_ids[start:][:_CHUNK].tolist(), export.points[start:][:_CHUNK].tolist(), strict=True)
            file.writelines(f"{label}, {', '.join(map(_real, point))}\n" for label, point in rows)
        for run in runs(export.solids.type_indices):
            kind, nodes = export.solids.of_one_type(run)
            cell = INP_CELLS[kind]
            if cell.order:
                nodes = nodes[:, np.argsort(cell.order)]
            file.write(f"*ELEMENT, TYPE={cell.name}\n")
            file.writelines(_lines(np.column_stack([cell_ids[run], node_ids[nodes]]), _record(1 + nodes.shape[1])))
        for keyword, labels, sets in ("NSET", node_ids, export.node_sets), ("ELSET", cell_ids, export.cell_sets):
            for name, members in sets.items():
                file.write(f"*{keyword}, {keyword}={_quoted(name)}\n")
                for listed in np.split(labels[members], range(8, len(members), 8)):
                    file.write(", ".join(map(str, listed.tolist())) + "\n")
        for name, (cells, sides) in export.side_sets.items():
            file.write(f"*SURFACE, NAME={_quoted(name)}, TYPE=ELEMENT\n")
            numbers = 1 + (export.solids.per_element(labelled_sides, cells) == sides[:, None]).argmax(axis=1)
            file.writelines(_lines(np.column_stack([cell_ids[cells], numbers]), "%d, S%d"))


def _record(count: int) -> str:
    lengths = (min(count - start, _LABELS_PER_LINE) for start in range(0, count, _LABELS_PER_LINE))
    return ",\n".join(", ".join(["%d"] * length) for length in lengths)


def _lines(rows: Ints, form: str) -> Iterator[str]:
    for start in range(0, len(rows), _CHUNK):
        chunk = rows[start : start + _CHUNK]
        yield (f"{form}\n" * len(chunk)) % tuple(chunk.reshape(-1).tolist())


def _real(value: float) -> str:
    """CalculiX reads 20 characters of a number. Cut there, 6.123233995736766e-17 would become 0.61."""
    text = repr(value)
    if len(text) <= _FIELD_WIDTH or "e" not in text:
        return text
    return np.format_float_positional(value) if 1e-20 < abs(value) < 1e-4 else f"{value:.12e}"


def _quoted(name: str) -> str:
    return f'"{name}"' if " " in name else name


def _require_distinct(names: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        other = seen.setdefault("".join(name.split()).upper(), name)
        if other != name:
            raise InputError(f"sets {other!r} and {name!r} would be one, as this format ignores case and blanks")
