"""The return against the plant's gain and delay."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._robustness import Robustness, robustness
from .._storage import PublicName
from ._display import plain, pyplot


@dataclass(eq=False, repr=False)
class RobustnessDisplay(PublicName):
    """The mean return against a factor on the plant's gain, and against added delay.

    Filled markers are within the limits that `~sklpg.robustness` found, and hollow ones beyond.
    To compare policies, pass one display's ``ax_`` to the next.

    Parameters
    ----------
    result : Robustness
        From `~sklpg.robustness`.
    name : str, default=None
        For the legend.

    Attributes
    ----------
    ax_ : ndarray of two matplotlib Axes
        For the gain, and for the delay.
    figure_ : matplotlib Figure
        Where they are.
    lines_ : list of two matplotlib Line2D
        The curves.

    Examples
    --------
    >>> from sklpg.plotting import RobustnessDisplay
    >>> from sklpg.simulators import LQR
    >>> plant = LQR([[1.0]], [[1.0]], max_episode_steps=10)
    >>> hard = RobustnessDisplay.from_estimator(lambda x: -0.9 * x, plant, name="hard")
    >>> soft = RobustnessDisplay.from_estimator(lambda x: -0.3 * x, plant, name="soft", ax=hard.ax_)
    >>> soft.result.max_delay > hard.result.max_delay
    True
    """

    result: Robustness
    name: str | None = None

    def plot(self, ax: Any = None, **kwargs: Any) -> "RobustnessDisplay":
        """Draw the picture.

        Parameters
        ----------
        ax : array of two matplotlib Axes, default=None
            By default, in a new figure.
        **kwargs : dict
            Passed to ``Axes.plot``.

        Returns
        -------
        display : object
            This object.
        """
        if ax is None:
            ax = pyplot().subplots(1, 2, sharey=True, figsize=(8, 3.5), layout="constrained")[1]
        self.ax_, result = np.ravel(ax), self.result
        if len(self.ax_) != 2:
            raise ValueError(f"ax needs 2 axes, for the gain and the delay; got {len(self.ax_)}.")
        self.figure_, self.lines_ = self.ax_[0].figure, []
        curves = [
            (result.gains, result.gain_returns, result.gain_range, "Factor on the gain"),
            (result.delays, result.delay_returns, (0, result.max_delay), "Steps of further delay"),
        ]
        # A loop that diverges would flatten all else, so its curve ends at the bottom of the view.
        floor = result.mean_return - 1.2 * abs(result.mean_return - result.idle_return)
        for panel, (x, returns, (low, high), label) in zip(self.ax_, curves):
            y, style = np.maximum(returns, floor), {"marker": "o", "markerfacecolor": "white"}
            self.lines_ += panel.plot(x, y, **style | kwargs)
            passed = (x >= low) & (x <= high)
            panel.scatter(x[passed], y[passed], color=self.lines_[-1].get_color(), zorder=3)
            panel.set_xlabel(label)
        self.ax_[0].set_xscale("log", base=2)
        self.ax_[0].xaxis.set_major_formatter("{x:g}")
        self.ax_[0].set_ylabel("Mean return")
        self.ax_[1].xaxis.get_major_locator().set_params(integer=True)
        if self.name is not None:
            self.lines_[0].set_label(plain(self.name))
            self.ax_[0].legend()
        return self

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        env: Any,
        *,
        tolerance: float | None = None,
        n_episodes: int = 10,
        random_state: Any = 0,
        max_episode_steps: int | None = None,
        name: str | None = None,
        ax: Any = None,
        **kwargs: Any,
    ) -> "RobustnessDisplay":
        """Measure a policy with `~sklpg.robustness`, and draw the result.

        Parameters
        ----------
        estimator : object with ``predict``, or callable
            Anything that `~sklpg.evaluate` takes.
        env : environment
            One plant.
        tolerance : float, default=None
            As for `~sklpg.robustness`.
        n_episodes : int, default=10
            Episodes for each point.
        random_state : int, RandomState, Generator or None, default=0
            Seeds the episodes.
        max_episode_steps : int, default=None
            Cut episodes at this length.
        name : str, default=None
            For the legend.
        ax : array of two matplotlib Axes, default=None
            By default, in a new figure.
        **kwargs : dict
            Passed to ``Axes.plot``.

        Returns
        -------
        display : RobustnessDisplay
            With the measurements in ``result``.
        """
        result = robustness(
            estimator,
            env,
            tolerance=tolerance,
            n_episodes=n_episodes,
            random_state=random_state,
            max_episode_steps=max_episode_steps,
        )
        return cls(result, name).plot(ax, **kwargs)
