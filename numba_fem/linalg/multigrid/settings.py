"""What an algebraic level needs to know of the cells and the material, beyond what its matrix shows."""

from typing import NamedTuple

from numba_fem.linalg.multigrid.tentative import BENDING_MODES

_DEGREE_FOR_BENDING = 5


class LevelSettings(NamedTuple):
    degree: int = 3  # of the smoother
    longest_link: float = 2.9  # that is strong, over the shortest link at its ends
    is_incompressible: bool = False  # nearly
    has_struts: bool = False  # as a foam has: they bend, though their aggregates are stout

    def degree_above(self, modes: int, is_coarse: bool) -> int:
        """For a level whose aggregates have so many `modes`.

        A thin wall's coarse nodes are flat whatever its cells are, but less so than very flat cells.
        """
        if is_coarse and modes == BENDING_MODES:
            return max(2 * self.degree // 3, _DEGREE_FOR_BENDING)
        return self.degree

    def below(self) -> "LevelSettings":
        """For the next level."""
        return self._replace(longest_link=USUAL.longest_link)


USUAL = LevelSettings()
