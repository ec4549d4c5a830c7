"""A deck that CalculiX runs too: a part that is held at some nodes, and whose other given nodes share a force."""

import numba_fem as fem


def write_steel_deck(path, mesh, *, young, poisson, held, loaded, force, flow_curve=(), increments=1):
    """It asks for the displacement and the stress at the end. `flow_curve` has rows (plastic strain, stress)."""
    sets = {"node_sets": {"HELD": held, "LOADED": loaded}, "cell_sets": {"BODY": range(mesh.cell_count)}}
    fem.Mesh(mesh.points, mesh.cells, **sets).save(path)
    loads = "".join(f"LOADED, {dof}, {total / len(loaded):.12e}\n" for dof, total in enumerate(force, 1) if total)
    material = f"*ELASTIC\n{young}, {poisson}\n"
    procedure, when = "*STATIC\n", ""
    if flow_curve:
        material += "*PLASTIC\n" + "".join(f"{stress}, {strain}\n" for strain, stress in flow_curve)
        procedure, when = f"*STATIC, DIRECT\n{1 / increments}, 1\n", f", FREQUENCY={increments}"
    with open(path, "a") as file:
        file.write(
            f"*MATERIAL, NAME=M\n{material}*SOLID SECTION, ELSET=BODY, MATERIAL=M\n*STEP\n{procedure}"
            f"*BOUNDARY\nHELD, 1, 3\n*CLOAD\n{loads}*NODE FILE{when}\nU\n*EL FILE\nS\n*END STEP\n"
        )
    return path
