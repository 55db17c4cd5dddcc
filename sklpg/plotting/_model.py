"""What a learned model predicts, beside what happened."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._models.inspection import OperatingPoint
from .._models.simulator import LearnedSimulator, learned_of, predicted, replayable
from .._parameters import COUNT
from .._storage import PublicName
from .._training.learner import is_real
from .._utils import Array
from ._display import MOST_PANELS, index_of, plain, pyplot


@dataclass(kw_only=True, eq=False, repr=False)
class ModelDisplay(PublicName):
    """A learned model's free run against logged episodes, and its step responses.

    Each row is a component of the observation. The first column shows the episodes one after the
    other, each predicted from its first observation and its actions alone. Each further column
    shows the response to a step in one action, per unit of that action, at the point where the
    model's best episodes settled. Its band spans the members of the model, so a wide band means
    that the data leave the response open. Make one with `from_simulator`.

    Parameters
    ----------
    logged, predicted : list of ndarray of shape (n_steps, n_components)
        The observations of each episode.
    responses : ndarray of shape (n_actions, n_members, n_steps, n_components)
        The step responses. There are none unless observations and actions are real numbers.
    labels, action_labels : list of str
        A name for each component, and for each action that has a response.

    Attributes
    ----------
    ax_ : ndarray of matplotlib Axes of shape (n_components, 1 + n_actions)
        The panels.
    figure_ : matplotlib Figure
        Where they are.

    Examples
    --------
    >>> import numpy as np
    >>> from sklpg import rollout
    >>> from sklpg.plotting import ModelDisplay
    >>> from sklpg.simulators import LQR, LearnedSimulator
    >>> rng, plant = np.random.default_rng(0), LQR([[0.9]], [[0.2]], max_episode_steps=60)
    >>> logs = rollout(lambda obs: rng.normal(size=1), plant, n_episodes=6)
    >>> model = LearnedSimulator(random_state=0).fit(logs[:4])
    >>> display = ModelDisplay.from_simulator(model, logs[4:])
    >>> print(display.responses[0, :, -1].mean().round(1))
    2.0
    """

    logged: list[Array]
    predicted: list[Array]
    responses: Array
    labels: list[str]
    action_labels: list[str]

    def plot(self, ax: Any = None, **kwargs: Any) -> "ModelDisplay":
        """Draw the picture.

        Parameters
        ----------
        ax : array of matplotlib Axes, default=None
            One for each panel. By default, in a new figure.
        **kwargs : dict
            Passed to ``Axes.plot`` for the model's curves.

        Returns
        -------
        display : object
            This object.
        """
        shape = len(self.labels), 1 + len(self.action_labels)
        if shape[0] > MOST_PANELS:
            raise ValueError(
                f"The plot would have {shape[0]} rows, and the limit is {MOST_PANELS}. Select "
                "fewer with components=."
            )
        if ax is None:
            size, widths = (2.5 * (1 + shape[1]), 1 + 1.5 * shape[0]), [2, *[1] * (shape[1] - 1)]
            figure = pyplot().figure(figsize=size, layout="constrained")
            ax = figure.subplots(*shape, sharex="col", width_ratios=widths)
        if np.size(ax) != np.prod(shape):
            raise ValueError(f"ax needs {shape[0]} by {shape[1]} axes; got {np.size(ax)}.")
        self.ax_ = np.reshape(ax, shape)
        self.figure_, style = self.ax_[0, 0].figure, {"color": "C1"} | kwargs
        logged, guessed = map(_in_a_row, (self.logged, self.predicted))
        for i, (first, *others) in enumerate(self.ax_):
            first.plot(logged[:, i], color="C0", label="logged")
            first.plot(guessed[:, i], **{"label": "model", "linestyle": "--"} | style)
            first.set_ylabel(plain(self.labels[i]))
            for panel, members in zip(others, self.responses[..., i]):
                (line,) = panel.plot(members.mean(axis=0), **style)
                band = np.arange(members.shape[1]), members.min(axis=0), members.max(axis=0)
                panel.fill_between(*band, color=line.get_color(), alpha=0.25, linewidth=0)
        titles = ["Free run", *(f"Unit step in {plain(x)}" for x in self.action_labels)]
        for title, top, bottom in zip(titles, self.ax_[0], self.ax_[-1]):
            top.set_title(title)
            bottom.set_xlabel("Step")
        self.ax_[0, 0].legend()
        return self

    @classmethod
    def from_simulator(
        cls,
        simulator: Any,
        episodes: Any,
        *,
        n_steps: int | None = None,
        feature_names: Sequence[str] | None = None,
        components: Sequence[int | str] | None = None,
        ax: Any = None,
        **kwargs: Any,
    ) -> "ModelDisplay":
        """Run a model, and draw the result.

        Parameters
        ----------
        simulator : LearnedSimulator
            A fitted one, such as the ``simulator_`` of `~sklpg.AutoPolicy`.
        episodes : Episodes
            A few that the model was not fitted on.
        n_steps : int, default=None
            The length of the step responses. By default that of an episode, but at most the time in
            which an unstable model grows tenfold.
        feature_names : list of str, default=None
            A name for each component of the observation.
        components : list of int or str, default=None
            The rows to draw, by name or by number. By default, all.
        ax : array of matplotlib Axes, default=None
            Where to draw.
        **kwargs : dict
            Passed to ``Axes.plot`` for the model's curves.

        Returns
        -------
        display : ModelDisplay
            With the data and the axes.
        """
        if not isinstance(simulator, LearnedSimulator):
            raise TypeError(
                "Expected a fitted LearnedSimulator, such as the simulator_ of an AutoPolicy; got "
                f"{type(simulator).__name__}."
            )
        COUNT.or_none().check("n_steps", n_steps)
        guessed, learned = predicted(simulator, episodes), learned_of(simulator)
        seen, actions = learned.terms.source, learned.terms.actions
        logged, labels = replayable(simulator, episodes)[0], seen.component_names(feature_names)
        shown = [
            index_of(x, labels, "Each of components") for x in components or range(len(labels))
        ]
        own, theirs = (
            [seen.to_components(x.obs[rows, : seen.size])[:, shown] for rows in x.segments]
            for x in (logged, guessed.batch)
        )
        responses, names = np.empty((0, 0, 0, len(labels))), []
        if is_real(actions.space) and not seen.fixed_std.any():
            responses = OperatingPoint(learned).step_responses(n_steps)
            names = list(map(str, actions.names or actions.component_names()))
        return cls(
            logged=own,
            predicted=theirs,
            responses=responses[..., shown],
            labels=[labels[i] for i in shown],
            action_labels=names,
        ).plot(ax, **kwargs)


def _in_a_row(episodes: list[Array]) -> Array:
    """Join them, with a gap in the curve after each."""
    return np.vstack([np.pad(x, ((0, 1), (0, 0)), constant_values=np.nan) for x in episodes])
