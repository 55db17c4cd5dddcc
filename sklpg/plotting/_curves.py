"""Returns against the budget, and against the step size."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.parallel import Parallel, delayed

from .._maths import confidence_radius
from .._parameters import COUNT, one_of
from .._running import unwrap
from .._utils import Array, make_rng
from ._display import Display, plain, pyplot

_AXES = {"steps": "Environment steps", "seconds": "Seconds"}
_RETURNS = {"mean_return": "Training return", "validation_return": "Validation return"}


class _Curve(Display):
    def _draw_mean(self: Any, ax: Any, x: Array, kwargs: dict[str, Any]) -> None:
        samples, mean, name = self.returns, self.returns.mean(axis=0), self.name
        (self.line_,) = ax.plot(x, mean, **{"label": name and plain(name), **kwargs})
        self.band_ = None
        if len(samples) > 1:
            radius, color = confidence_radius(samples), self.line_.get_color()
            # With few samples, the interval would reach far beyond any possible return.
            low, high = np.clip([mean - radius, mean + radius], samples.min(), samples.max())
            self.band_ = ax.fill_between(x, low, high, color=color, alpha=0.2, lw=0)
        if ax.get_legend_handles_labels()[0]:
            ax.legend()


@dataclass(kw_only=True, eq=False, repr=False)
class LearningCurveDisplay(_Curve):
    """The return during a fit: its mean over seeds, and a 95% interval for that mean.

    The interval is cut off at the lowest and the highest value of any curve.
    Make one with `from_estimator` or `from_histories`.

    Parameters
    ----------
    x : ndarray of shape (n_points,)
        Steps or seconds.
    returns : ndarray of shape (n_seeds, n_points)
        Each fit's curve, interpolated at ``x``. A fit that stopped early keeps its last value. For
        the training return, that is the validation return of its last update, if it has one.
    xlabel, ylabel : str
        The axes' labels.
    name : str, default=None
        The label in the legend.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        Where it was drawn.
    line_, band_ : matplotlib artists
        The mean, and the interval; None for one seed.

    Examples
    --------
    >>> from sklpg import NPG
    >>> from sklpg.plotting import LearningCurveDisplay
    >>> display = LearningCurveDisplay.from_estimator(NPG(total_steps=5000), "CartPole-v1")
    >>> display.returns.shape
    (5, 200)
    """

    x: Array
    returns: Array
    xlabel: str
    ylabel: str
    name: str | None = None

    def _draw(self, ax: Any, **kwargs: Any) -> None:
        self._draw_mean(ax, self.x, kwargs)
        ax.set(xlabel=plain(self.xlabel), ylabel=plain(self.ylabel))
        if self.xlabel == _AXES["steps"]:
            ax.xaxis.set_major_formatter(pyplot().matplotlib.ticker.EngFormatter(sep=""))

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        env: Any,
        *,
        n_seeds: int = 5,
        x: Literal["steps", "seconds"] = "steps",
        y: str = "mean_return",
        name: str | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        ax: Any = None,
        **kwargs: Any,
    ) -> "LearningCurveDisplay":
        """Fit clones of an estimator with several seeds, and draw their curves.

        Parameters
        ----------
        estimator : estimator or Pipeline
            It need not be fitted, and is not changed.
        env : environment
            Anything that ``fit`` takes.
        n_seeds : int, default=5
            The number of fits.
        x : {"steps", "seconds"}, default="steps"
            The horizontal axis.
        y : str, default="mean_return"
            A key of ``history_``, such as ``"validation_return"`` or ``"entropy"``.
        name : str, default=None
            The label in the legend. By default, the estimator's class.
        n_jobs : int, default=None
            Fits to run side by side.
        random_state : int, RandomState, Generator or None, default=0
            Draws the seeds, which replace the estimator's own.
        ax : matplotlib Axes, default=None
            Where to draw. Pass the same one again to compare estimators.
        **kwargs : dict
            Passed to ``Axes.plot``.

        Returns
        -------
        display : LearningCurveDisplay
            With the data and the artists.
        """
        pyplot()  # fail before the fits, and not after
        COUNT.check("n_seeds", n_seeds)
        one_of(*_AXES).check("x", x)
        seeds = make_rng(random_state).integers(2**31, size=n_seeds).tolist()
        histories = Parallel(n_jobs)(delayed(_history)(estimator, env, seed) for seed in seeds)
        name = type(unwrap(estimator)[0]).__name__ if name is None else name
        return cls.from_histories(histories, x=x, y=y, name=name, ax=ax, **kwargs)

    @classmethod
    def from_histories(
        cls,
        histories: Any,
        *,
        x: Literal["steps", "seconds"] = "steps",
        y: str = "mean_return",
        name: str | None = None,
        ax: Any = None,
        **kwargs: Any,
    ) -> "LearningCurveDisplay":
        """Draw fits that have been made already.

        Parameters
        ----------
        histories : dict, or list of dict
            The ``history_`` of one fit, or of each.
        x, y, name, ax, **kwargs
            As for `from_estimator`.

        Returns
        -------
        display : LearningCurveDisplay
            With the data and the artists.
        """
        one_of(*_AXES).check("x", x)
        curves = []
        for history in histories if isinstance(histories, Sequence) else [histories]:
            one_of(*history).check("y", y)
            known = np.isfinite(history[y])
            if not known.any():
                raise ValueError(
                    f"A fit has no {y!r} to draw: it finished no training episode. Raise its "
                    "total_steps, unless it met its target_return before it had to train."
                )
            at, values = np.asarray(history[x])[known], np.asarray(history[y])[known]
            # A fit stops at its target when the policy is good without its exploration noise.
            ending = history.get("validation_return", [np.nan])[-1]
            is_known = y == "mean_return" and np.isfinite(ending)
            curves.append((at, values, ending if is_known else values[-1]))
        grid = np.linspace(max(at[0] for at, *_ in curves), max(at[-1] for at, *_ in curves), 200)
        returns = np.array([np.interp(grid, at, values, right=end) for at, values, end in curves])
        display = cls(
            x=grid, returns=returns, xlabel=_AXES[x], ylabel=_RETURNS.get(y, y), name=name
        )
        return display.plot(ax, **kwargs)


def _history(estimator: Any, env: Any, seed: int) -> dict[str, Array]:
    estimator = clone(estimator)
    for step in estimator if isinstance(estimator, Pipeline) else [estimator]:
        if hasattr(step, "random_state"):
            step.set_params(random_state=seed)
    fitted = estimator.fit(env)
    return (fitted if hasattr(fitted, "history_") else unwrap(fitted)[0]).history_


@dataclass(kw_only=True, eq=False, repr=False)
class StepSizeDisplay(_Curve):
    """The return against the step size in a hyperparameter search, with a 95% interval.

    Make one with `from_estimator`.

    Parameters
    ----------
    values : ndarray of shape (n_values,)
        The parameter's values, in rising order.
    returns : ndarray of shape (n_folds, n_values)
        The scores.
    xlabel : str, default="step_size"
        The parameter's name.
    name : str, default=None
        The label in the legend.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        Where it was drawn.
    line_, band_ : matplotlib artists
        The mean, and the interval; None for one fold.

    Examples
    --------
    >>> from sklpg import NPG
    >>> from sklpg.model_selection import GridSearchCV
    >>> from sklpg.plotting import StepSizeDisplay
    >>> search = GridSearchCV(NPG(total_steps=1000), {"step_size": [0.1, 0.001]}, cv=2)
    >>> StepSizeDisplay.from_estimator(search.fit("CartPole-v1")).values
    array([0.001, 0.1  ])
    """

    values: Array
    returns: Array
    xlabel: str = "step_size"
    name: str | None = None

    def _draw(self, ax: Any, **kwargs: Any) -> None:
        self._draw_mean(ax, self.values, {"marker": "o", **kwargs})
        ax.set(xlabel=plain(self.xlabel), ylabel="Return")
        if 0 < 9.99 * self.values[0] < self.values[-1]:
            ax.set_xscale("log")

    @classmethod
    def from_estimator(
        cls,
        search: Any,
        *,
        param_name: str = "step_size",
        name: str | None = None,
        ax: Any = None,
        **kwargs: Any,
    ) -> "StepSizeDisplay":
        """Draw the mean score over the folds of a fitted search, against one parameter.

        If the search also tuned other parameters, each value is shown with their best setting.

        Parameters
        ----------
        search : GridSearchCV or RandomizedSearchCV
            Fitted, with one score. Candidates that failed are left out.
        param_name : str, default="step_size"
            Any parameter with numbers as values. A Pipeline's prefix may be left off.
        name : str, default=None
            The label in the legend.
        ax : matplotlib Axes, default=None
            Where to draw.
        **kwargs : dict
            Passed to ``Axes.plot``.

        Returns
        -------
        display : StepSizeDisplay
            With the data and the artists.
        """
        results = getattr(search, "cv_results_", {})
        if "split0_test_score" not in results:
            raise ValueError("Expected a fitted search with one score, such as a GridSearchCV.")
        tuned = sorted({key for params in results["params"] for key in params})
        keys = [key for key in tuned if f"__{key}".endswith(f"__{param_name}")]
        keys = [param_name] if param_name in keys else keys
        if len(keys) != 1:
            raise ValueError(f"param_name must be one of {tuned}; got {param_name!r}.")
        scores = np.array([results[f"split{i}_test_score"] for i in range(search.n_splits_)])
        best = {}
        for row in np.argsort(scores.mean(axis=0), kind="stable"):  # so the best is written last
            value = results["params"][row].get(keys[0])
            if value is not None and np.isfinite(scores[:, row]).all():
                best[value] = row
        if not best or not all(isinstance(value, Real) for value in best):
            raise ValueError(f"{keys[0]} needs numbers as values, with scores; got {list(best)}.")
        values = sorted(best)
        returns = scores[:, [best[value] for value in values]]
        display = cls(values=np.array(values, float), returns=returns, xlabel=param_name, name=name)
        return display.plot(ax, **kwargs)
