"""What the displays share."""

from typing import Any

from .._extras import require


def pyplot() -> Any:
    return require("matplotlib.pyplot", "plot")


def plain(text: Any) -> str:
    """A user's text, which Matplotlib must not read as mathematics."""
    return str(text).replace("$", r"\$")


class Display:
    def _open(self, ax: Any) -> Any:
        self.ax_ = pyplot().subplots(layout="constrained")[1] if ax is None else ax
        self.figure_ = self.ax_.figure
        return self.ax_
