"""A progress bar on standard error for long runs in a terminal or notebook, and silence elsewhere."""

import sys
import time
from typing import Any, Self

from schuss.errors import unknown

PATIENCE = 1.0
"""Seconds that a run may take before ``progress="auto"`` shows a bar."""


class Progress:
    """A context manager; call `update` as often as you like."""

    def __init__(self, progress: bool | str, total: int | None = None, unit: str = "step") -> None:
        if progress not in (True, False, "auto"):
            raise unknown("progress", progress, ["auto", "True", "False"])
        self._forced, self._total, self._unit = progress != "auto", total, unit
        self._due = time.monotonic() + PATIENCE if progress == "auto" else 0.0 if progress else float("inf")
        self._bar: Any = None

    def update(self, done: int, objective: float | None = None) -> None:
        if time.monotonic() < self._due:
            return
        if self._bar is None:
            if not (self._forced or "ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())):
                self._due = float("inf")
                return
            from tqdm import tqdm

            self._bar = tqdm(total=self._total, initial=done, unit=self._unit, leave=self._forced)
        if objective is not None:
            self._bar.set_postfix_str(f"objective {objective:.6g}", refresh=False)
        self._bar.update(done - self._bar.n)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
