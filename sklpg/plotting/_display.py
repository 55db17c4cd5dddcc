"""What the displays share."""

from numbers import Integral
from typing import Any

from .._parameters import Rule
from .._storage import PublicName
from .._utils import require

MOST_PANELS = 40  # one above the other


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


def index_of(component: Any, names: list[str], parameter: str) -> int:
    Rule(
        f"a number below {len(names)}, or one of {names[:20]}",
        lambda x: 0 <= int(x) < len(names) if isinstance(x, Integral) else x in names,
    ).check(parameter, component)
    return names.index(component) if isinstance(component, str) else int(component)
