"""Episodes against time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._evaluation import rollout
from .._logs.episodes import as_log, episodes_of
from .._models.simulator import predicted
from .._storage import PublicName
from .._utils import Array
from ._display import MOST_PANELS, index_of, plain, pyplot


@dataclass(kw_only=True, eq=False, repr=False)
class TrajectoryDisplay(PublicName):
    """Observations, actions, rewards and costs against time, a panel for each.

    Make one with `from_estimator`, `from_episodes` or `from_simulator`. To compare policies, pass
    one display's ``ax_`` to the next.

    Parameters
    ----------
    episodes : list of ndarray of shape (n_steps, n_panels)
        The curves.
    labels : list of str
        A name for each panel.
    name : str, default=None
        For the legend.

    Attributes
    ----------
    ax_ : ndarray of matplotlib Axes
        The panels.
    figure_ : matplotlib Figure
        Where they are.
    lines_ : list of list of matplotlib Line2D
        For each panel, a line for each episode.

    Examples
    --------
    >>> from sklpg.plotting import TrajectoryDisplay
    >>> rest = TrajectoryDisplay.from_estimator(lambda obs: [0], "Pendulum-v1", name="at rest")
    >>> brake = lambda obs: [-obs[2]]
    >>> TrajectoryDisplay.from_estimator(brake, "Pendulum-v1", name="brake", ax=rest.ax_).labels
    ['x0', 'x1', 'x2', 'action', 'reward']
    """

    episodes: list[Array]
    labels: list[str]
    name: str | None = None

    def plot(self, ax: Any = None, **kwargs: Any) -> "TrajectoryDisplay":
        """Draw the picture.

        Parameters
        ----------
        ax : array of matplotlib Axes, default=None
            One for each panel. By default, in a new figure.
        **kwargs : dict
            Passed to ``Axes.plot``.

        Returns
        -------
        display : object
            This object.
        """
        if (n := len(self.labels)) > MOST_PANELS:
            raise ValueError(
                f"The plot would have {n} panels, and the limit is {MOST_PANELS}. Select fewer "
                "with components=."
            )
        if ax is None:
            size = 6.4, 0.8 + 1.2 * n
            ax = pyplot().subplots(n, sharex=True, figsize=size, layout="constrained")[1]
        self.ax_ = np.ravel(ax)
        if len(self.ax_) != n:
            raise ValueError(f"ax needs {n} axes, one for each panel; got {len(self.ax_)}.")
        self.figure_, self.lines_ = self.ax_[0].figure, []
        n_earlier = len({str(line.get_color()) for line in self.ax_[0].lines})
        style = {} if "c" in kwargs else {"color": f"C{n_earlier}"}
        for i, (panel, label) in enumerate(zip(self.ax_, self.labels)):
            self.lines_.append([panel.plot(x[:, i], **style | kwargs)[0] for x in self.episodes])
            panel.set_ylabel(plain(label))
        self.ax_[-1].set_xlabel("Step")
        if self.name is not None:
            self.lines_[0][0].set_label(plain(self.name))
            self.ax_[0].legend()
        return self

    @classmethod
    def from_episodes(
        cls,
        episodes: Any,
        *,
        feature_names: Sequence[str] | None = None,
        components: Sequence[int | str] | None = None,
        name: str | None = None,
        ax: Any = None,
        **kwargs: Any,
    ) -> "TrajectoryDisplay":
        """Draw logged episodes.

        Parameters
        ----------
        episodes : Episodes
            All are drawn; slice them for fewer.
        feature_names : list of str, default=None
            A name for each component of the observation.
        components : list of int or str, default=None
            The panels to draw, by name or by number. By default, all.
        name : str, default=None
            For the legend.
        ax : array of matplotlib Axes, default=None
            Where to draw.
        **kwargs : dict
            Passed to ``Axes.plot``.

        Returns
        -------
        display : TrajectoryDisplay
            With the data and the artists.
        """
        if (log := as_log(episodes)) is None:
            raise TypeError(f"Expected sklpg.Episodes; got {type(episodes).__name__}.")
        batch, actions = log.batch, log.actions
        applied = actions.to_components(actions.flatten(actions.decode(batch.actions)))
        paid = {"reward": batch.rewards} | ({} if batch.costs is None else {"cost": batch.costs})
        table = np.column_stack(
            [log.observations.to_components(batch.obs), applied, *paid.values()]
        )
        labels = log.observations.component_names(feature_names)
        labels += [*map(str, actions.names or actions.component_names()), *paid]
        shown = [
            index_of(x, labels, "Each of components") for x in components or range(len(labels))
        ]
        curves = [table[rows, shown] for rows in batch.segments]
        return cls(episodes=curves, labels=[labels[i] for i in shown], name=name).plot(ax, **kwargs)

    @classmethod
    def from_estimator(
        cls, estimator: Any, env: Any, *, n_episodes: int = 1, random_state: Any = 0, **kwargs: Any
    ) -> "TrajectoryDisplay":
        """Run a policy without exploration noise, and draw its episodes.

        With the same ``random_state``, all policies run on the same seeds.

        Parameters
        ----------
        estimator : estimator or callable
            As for `sklpg.evaluate`.
        env : environment
            Anything that ``fit`` takes.
        n_episodes : int, default=1
            Episodes to draw.
        random_state : int, RandomState, Generator or None, default=0
            Seeds them.
        **kwargs : dict
            Passed to `from_episodes`.

        Returns
        -------
        display : TrajectoryDisplay
            With the data and the artists.
        """
        logs = rollout(
            estimator, env, n_episodes=n_episodes, deterministic=True, random_state=random_state
        )
        return cls.from_episodes(logs, **kwargs)

    @classmethod
    def from_simulator(
        cls, simulator: Any, episodes: Any, *, ax: Any = None, **kwargs: Any
    ) -> "TrajectoryDisplay":
        """Draw logged episodes, and a model's predictions from their first states and actions.

        Parameters
        ----------
        simulator : LearnedSimulator
            A fitted simulator. It predicts without noise, and is not corrected by the later
            observations.
        episodes : Episodes
            The episodes to draw, preferably a few that the simulator was not fitted on.
        ax : array of matplotlib Axes, default=None
            Where to draw.
        **kwargs : dict
            Passed to `from_episodes`.

        Returns
        -------
        display : TrajectoryDisplay
            Of the predictions, on the same axes as the logs.
        """
        guessed = episodes_of(predicted(simulator, episodes))
        logged = cls.from_episodes(episodes, ax=ax, **kwargs | {"name": "logged"})
        style = {"name": "predicted", "linestyle": "--"}
        return cls.from_episodes(guessed, ax=logged.ax_, **kwargs | style)
