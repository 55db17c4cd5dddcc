"""What the displays share."""

from typing import Any

from .._storage import PublicName
from .._utils import require


def pyplot() -> Any:
    return require("matplotlib.pyplot", "plot")


def plain(text: Any) -> str:
    """A user's text, which Matplotlib must not read as mathematics."""
    return str(text).replace("$", r"\$")


class Display(PublicName):
    _draw: Any

    def plot(self, ax: Any = None, **kwargs: Any) -> Any:
        """Draw the picture.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.
        **kwargs : dict
            Passed to ``Axes.plot`` for a curve, and to ``Axes.barh`` for bars.

        Returns
        -------
        display : object
            This object.
        """
        self._draw(self._open(ax), **kwargs)
        return self

    def _open(self, ax: Any) -> Any:
        self.ax_ = pyplot().subplots(layout="constrained")[1] if ax is None else ax
        self.figure_ = self.ax_.figure
        return self.ax_
