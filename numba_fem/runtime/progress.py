"""One line on a terminal or in Jupyter that shows the progress of long work. Short work shows nothing."""

import sys
import threading
import time

DELAY = 1.0  # seconds before the line first shows
INTERVAL = 0.2
SETTING_UP = "numba-fem: setting up; a first run also compiles the kernels"


class Progress:
    """A context in which `text` is shown on stderr, and then erased.

    With `wanted=None`, it shows only on a terminal or in Jupyter.
    """

    def __init__(self, wanted: bool | None, text: str) -> None:
        self.text = text
        self._wanted = _is_watched() if wanted is None else wanted
        self._ended = threading.Event()
        self._drawing = threading.Thread(target=self._draw, daemon=True)  # compiling gives the caller no turn

    def __enter__(self) -> "Progress":
        if self._wanted:
            self._drawing.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        if self._wanted:
            self._drawing.join()

    def _draw(self) -> None:
        started = time.perf_counter()
        wait = DELAY
        width = 0
        while not self._ended.wait(wait):
            line = f"{self.text} ({time.perf_counter() - started:.0f} s)"
            print(f"\r{line:{width}}", end="", file=sys.stderr, flush=True)
            wait = INTERVAL
            width = max(width, len(line))
        if width:
            print(f"\r{'':{width}}\r", end="", file=sys.stderr, flush=True)


def bar(share: float) -> str:
    return f"[{'#' * round(20 * share):.<20}]"


def _is_watched() -> bool:
    in_jupyter = type(sys.stderr).__module__.startswith("ipykernel")
    return in_jupyter or (hasattr(sys.stderr, "isatty") and bool(sys.stderr.isatty()))
