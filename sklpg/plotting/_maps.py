"""The policy and its value over two components of the observation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from sklearn.base import clone

from .._evaluation import rollout
from .._logs.episodes import as_log, episodes_of
from .._parameters import COUNT
from .._policies import TunedPID
from .._running import chain_of, unwrap
from .._utils import Array
from ..critics import RidgeCritic
from ._display import Display, index_of, plain, pyplot


class _Plane:
    """A grid over two components, on the range that a policy visits. The rest are held still."""

    def __init__(
        self, policy: Any, env: Any, components: Any, at: Any, feature_names: Any, resolution: int
    ) -> None:
        pyplot()
        COUNT.check("grid_resolution", resolution)
        source, steps, own = chain_of(policy)
        if isinstance(own, TunedPID):
            raise ValueError("A PID's action depends on its integral. Use TrajectoryDisplay.")
        layout, names = source, source.component_names(feature_names)
        if own.terms:  # the picture is over these, and not over the observation
            layout, names = (
                own.observations,
                own.terms.names(() if steps else source.column_names(names)),
            )
        columns = [index_of(x, names, "Each of components") for x in components]
        if len(columns) != 2 or columns[0] == columns[1]:
            raise ValueError(f"components must be two different ones; got {components!r}.")
        held = {index_of(key, names, "Each key of at"): value for key, value in (at or {}).items()}

        log: Any = as_log(env) or as_log(rollout(policy, env, deterministic=True))
        log = log.like(source, log.actions)
        if not source.is_like(log.observations):
            raise ValueError(f"The policy takes {source.space}, and not {log.observations.space}.")
        if own.terms:
            log = as_log(unwrap(policy, episodes_of(log))[1])
            log = log.remembered(own.terms, own.actor())
        seen = layout.to_components(log.batch.obs)
        is_real = np.repeat(
            [isinstance(x.space, Box) and x.space.dtype.kind == "f" for x in layout.leaves],
            [x.size for x in layout.leaves],
        )
        x, y = (_axis(seen[:, i], is_real[i], resolution) for i in columns)
        table = np.tile(np.quantile(seen, 0.5, axis=0, method="lower"), (len(y), len(x), 1))
        table[..., list(held)] = list(held.values())
        table[..., columns] = np.stack(np.meshgrid(x, y), axis=-1)
        self.obs = layout.unflatten(layout.from_components(table.reshape(-1, len(names))))
        self.shape = len(y), len(x)
        visited = np.random.default_rng(0).permutation(seen[:, columns])[:1500]
        xlabel, ylabel = (names[i] for i in columns)
        self.fields: dict[str, Any] = {
            "x": x,
            "y": y,
            "xlabel": xlabel,
            "ylabel": ylabel,
            "visited": visited,
        }


def _axis(seen: Array, is_real: bool, resolution: int) -> Array:
    low, high = seen.min(), seen.max()
    if not is_real:
        return np.unique(np.rint(np.linspace(low, high, resolution)))
    margin = 0.03 * (high - low or abs(high) or 1.0)
    return np.linspace(low - margin, high + margin, resolution)


@dataclass(kw_only=True, eq=False, repr=False)
class _Map(Display):
    x: Array
    y: Array
    response: Array
    xlabel: str
    ylabel: str
    label: str
    visited: Array | None = None

    def plot(self, ax: Any = None, *, show_visited: bool = True, **kwargs: Any) -> Any:
        """Draw the map.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.
        show_visited : bool, default=True
            Whether to mark the visited states with dots. Far from them, the map is an
            extrapolation.
        **kwargs : dict
            Passed to ``Axes.pcolormesh``.

        Returns
        -------
        display : object
            This object.
        """
        ax, (colours, ticks) = self._open(ax), self._colours()
        style = {"shading": "nearest", "rasterized": True, **colours, **kwargs}
        self.mesh_ = ax.pcolormesh(self.x, self.y, self.response, **style)
        self.colorbar_ = self.figure_.colorbar(
            self.mesh_, ax=ax, label=plain(self.label), ticks=ticks
        )
        if show_visited and self.visited is not None:
            ax.scatter(*self.visited.T, s=3, color="black", alpha=0.4, linewidths=0)
        for axis, values in (ax.xaxis, self.x), (ax.yaxis, self.y):
            if not (values % 1).any():
                axis.get_major_locator().set_params(integer=True)
        ax.set(xlabel=plain(self.xlabel), ylabel=plain(self.ylabel))
        return self

    def _colours(self) -> tuple[dict[str, Any], Any]:
        """Keywords for the mesh, and the colour bar's ticks."""
        return {}, None


@dataclass(kw_only=True, eq=False, repr=False)
class PolicyDisplay(_Map):
    """The action over two components of the observation. Make one with `from_estimator`.

    Parameters
    ----------
    x, y : ndarray
        The values of the two components.
    response : ndarray of shape (len(y), len(x))
        The action at each pair.
    xlabel, ylabel, label : str
        The names of the components and of the action.
    visited : ndarray of shape (n_points, 2), default=None
        Some states that were seen.
    choices : ndarray, default=None
        The values of an action that is a category.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        Where it was drawn.
    mesh_, colorbar_ : matplotlib artists
        The map and its legend.

    Examples
    --------
    >>> from sklpg import NPG
    >>> from sklpg.plotting import PolicyDisplay
    >>> policy = NPG(total_steps=5000).fit("CartPole-v1")
    >>> PolicyDisplay.from_estimator(policy, "CartPole-v1", components=(2, 3)).response.shape
    (200, 200)
    """

    choices: Array | None = None

    def _colours(self) -> tuple[dict[str, Any], Any]:
        if self.choices is None or len(self.choices) > 10:
            return {"cmap": "coolwarm"}, None
        colours = pyplot().get_cmap("coolwarm")(np.linspace(0.15, 0.85, len(self.choices)))
        cmap = pyplot().matplotlib.colors.ListedColormap(colours)
        limits = {"vmin": self.choices[0] - 0.5, "vmax": self.choices[-1] + 0.5}
        return {"cmap": cmap, **limits}, self.choices

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        env: Any,
        *,
        components: Sequence[int | str] = (0, 1),
        action: int | str = 0,
        at: Mapping[int | str, float] | None = None,
        feature_names: Sequence[str] | None = None,
        grid_resolution: int = 200,
        ax: Any = None,
        **kwargs: Any,
    ) -> "PolicyDisplay":
        """Draw ``predict`` on the range of states that the policy visits in 20 episodes.

        Parameters
        ----------
        estimator : estimator
            A fitted estimator, Pipeline or search.
        env : environment or Episodes
            Where the states come from.
        components : pair of int or str, default=(0, 1)
            The two components of the observation, by number or by name.
        action : int or str, default=0
            The component of the action.
        at : dict, default=None
            Values for other components of the observation. By default, their medians.
        feature_names : list of str, default=None
            A name for each component. By default, from a ``Dict`` space's keys or a log's columns.
        grid_resolution : int, default=200
            Points along each axis.
        ax : matplotlib Axes, default=None
            Where to draw.
        **kwargs : dict
            Passed to `plot`.

        Returns
        -------
        display : PolicyDisplay
            With the data and the artists.
        """
        own = chain_of(estimator)[2]
        actions = own.actions
        names = actions.component_names()
        column = index_of(action, names, "action")
        plane = _Plane(estimator, env, components, at, feature_names, grid_resolution)
        obs = plane.obs if own.terms else unwrap(estimator, plane.obs)[1]
        outputs = own.actor().outputs(own.observations.parse(obs)[0])  # as if all were allowed
        response = actions.to_components(actions.flatten(actions.decode(outputs)))[:, column]
        leaf, i = [(leaf, i) for leaf in actions.leaves for i in range(leaf.size)][column]
        display = cls(
            response=response.reshape(plane.shape),
            label=names[column],
            choices=None if leaf.choices is None else leaf.start[i] + np.arange(leaf.choices[i]),
            **plane.fields,
        )
        return display.plot(ax, **kwargs)


class ValueDisplay(_Map):
    """A policy's discounted return over two components of the observation.

    Make one with `from_estimator`.

    Parameters
    ----------
    x, y : ndarray
        The values of the two components.
    response : ndarray of shape (len(y), len(x))
        The value at each pair.
    xlabel, ylabel, label : str
        The names of the components and of the value.
    visited : ndarray of shape (n_points, 2), default=None
        Some states that were seen.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        Where it was drawn.
    mesh_, colorbar_ : matplotlib artists
        The map and its legend.

    Examples
    --------
    >>> from sklpg import NPG
    >>> from sklpg.plotting import ValueDisplay
    >>> from sklpg.simulators import LQR
    >>> plant = LQR([[1, 0.2], [0, 1]], [[0.02], [0.2]], max_action=10)
    >>> ValueDisplay.from_estimator(NPG(total_steps=5000).fit(plant), plant).label
    'Value, gamma = 0.99'
    """

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        env: Any,
        *,
        components: Sequence[int | str] = (0, 1),
        critic: Any = None,
        at: Mapping[int | str, float] | None = None,
        feature_names: Sequence[str] | None = None,
        grid_resolution: int = 200,
        ax: Any = None,
        **kwargs: Any,
    ) -> "ValueDisplay":
        """Fit a critic to the policy's ``predict``, and draw it on the states that it visits.

        Parameters
        ----------
        estimator : estimator
            A fitted estimator, Pipeline or search.
        env : environment
            Where the policy is run.
        components : pair of int or str, default=(0, 1)
            The two components of the observation, by number or by name.
        critic : critic, default=None
            One of `sklpg.critics`, which is cloned and sets the discount. By default
            ``RidgeCritic(n_components=200, total_steps=100_000, random_state=0)``.
        at, feature_names, grid_resolution, ax, **kwargs
            As for `PolicyDisplay.from_estimator`.

        Returns
        -------
        display : ValueDisplay
            With the data and the artists.
        """
        if as_log(env) is not None:
            raise TypeError(
                "ValueDisplay needs an environment to run the policy in. Logged Episodes would "
                "show the value of the logging controller instead."
            )
        plane = _Plane(estimator, env, components, at, feature_names, grid_resolution)
        default = RidgeCritic(n_components=200, total_steps=100_000, random_state=0)
        critic = clone(default if critic is None else critic).fit(env, estimator)
        response = critic.predict(plane.obs).reshape(plane.shape)
        display = cls(response=response, label=f"Value, gamma = {critic.gamma:g}", **plane.fields)
        return display.plot(ax, **kwargs)
