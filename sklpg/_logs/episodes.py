"""Logged experience as a sequence of episodes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from .._experience import Environments, Extras, Log, Replay, resolve
from .._storage import Stored
from .._utils import Array
from . import datasets, frames
from .table import OPTIONAL, Table, layouts
from .writing import frame_of


class Episodes(Stored, Sequence["Episodes"]):
    """Logged experience: a sequence of episodes, which scikit-learn's splitters can split.

    Each argument has a row per step. Rows may be in any order if ``episode`` and ``step`` are
    given, and wholly empty ones are skipped. An episode whose log stops early is kept, as
    truncated. See also `from_dataframe`, `from_minari` and `sklpg.rollout`.

    Parameters
    ----------
    observation : array-like
        What the controller saw. For a nested space, a list or Gymnasium's batched form.
    action : array-like
        What it did, before any clipping if that is known.
    reward : array-like
        The reward that followed.
    episode : array-like, default=None
        Episode labels, where 1 and "1" are the same but "1.1" and "1.10" are not. By default, an
        episode ends at each terminated or truncated row.
    step : array-like, default=None
        Numbers, ``datetime64`` or ``timedelta64`` values, or an ordered Categorical. Date objects
        and ISO dates as text also work, and need pandas. By default, the order of the rows. A gap
        in regular steps splits the episode as if truncated, with a warning.
    terminated, truncated : array-like of bool or of 0 and 1, default=None
        Whether the step reached a terminal state, or a time limit.
    next_observation : array-like, default=None
        Read only at an episode's last row, and before a gap. Without it, a truncated episode's
        last step counts in returns but not in value updates.
    probability, log_probability : array-like, default=None
        The chance of the action under the logging controller; for ``Box`` actions its density, in
        their own units. Importance sampling needs one of the two.
    cost : array-like, default=None
        The cost of each step.
    action_mask : array-like, default=None
        A row of flags for each step, where 1 allows an action; for ``mask_actions``.
    observation_space, action_space : gymnasium.Space, default=None
        By default an unbounded ``Box``, or ``Discrete`` for actions that are a few whole numbers.
        A doubtful guess for the actions gets a warning.

    Attributes
    ----------
    returns, lengths : ndarray of shape (n_episodes,)
        The undiscounted return and the number of steps of each episode.
    observation_space, action_space : gymnasium.Space
        As given or guessed.

    Examples
    --------
    >>> from sklpg import Episodes
    >>> logs = Episodes([[0.0], [0.5], [0.1]], [1, 0, 1], [1.0, 2.0, 5.0], terminated=[0, 1, 1])
    >>> logs.returns
    array([3., 5.])
    """

    _kind = "episodes"

    def __init__(
        self,
        observation: Any,
        action: Any,
        reward: Any,
        *,
        episode: Any = None,
        step: Any = None,
        terminated: Any = None,
        truncated: Any = None,
        next_observation: Any = None,
        probability: Any = None,
        log_probability: Any = None,
        cost: Any = None,
        action_mask: Any = None,
        observation_space: Any = None,
        action_space: Any = None,
    ) -> None:
        given = {k: x for k, x in locals().items() if k != "self" and not k.endswith("_space")}
        self._log = Table.of_arrays(given, layouts(observation_space, action_space)).read()

    @classmethod
    def from_dataframe(
        cls,
        frame: Any,
        *,
        observation: str | Sequence[str] | None = None,
        action: str | Sequence[str] = "action",
        reward: str = "reward",
        observation_space: Any = None,
        action_space: Any = None,
        **names: Any,
    ) -> "Episodes":
        """Read a pandas DataFrame with a row per step.

        Names match whatever their case, the blanks around them, and spaces or hyphens for
        underscores; an exact match wins. Named levels of the index count as columns.

        Parameters
        ----------
        frame : DataFrame
            The log. Errors name rows by its index.
        observation, action : str or list of str
            The columns of their components. ``predict`` then finds them by name in a DataFrame.
            Names that are the keys of a ``Dict`` space may come in any order. Only a frame from
            `to_dataframe`, which knows its columns, needs no ``observation``.
        reward : str, default="reward"
            The column of rewards.
        observation_space, action_space : gymnasium.Space, default=None
            As for `Episodes`.
        **names : str or None
            The columns for ``episode``, ``step``, ``terminated``, ``truncated``, ``probability``,
            ``log_probability`` and ``next_observation``. A column with one of the first six names
            is used unless you give another, or None. A flag such as ``done``, which may mean
            either ending, is refused until you give it as one of them, or give None.
            ``episode`` may be a list of columns that make the label together. ``cost`` and
            ``action_mask`` (a column for each choice) are read only if they are named.

        Returns
        -------
        episodes : Episodes
            In the order of their labels: numbers by value, and then text by alphabet.
        """
        known = *OPTIONAL, "next_observation", "cost", "action_mask"
        if unknown := set(names) - set(known):
            raise TypeError(f"Unknown keywords {sorted(unknown)}; expected some of {known}.")
        noted = getattr(frame, "attrs", {}).get("sklpg", {}) if observation is None else {}
        given = {"observation": observation, "action": action, "reward": reward}
        noted = {k: x for k, x in noted.items() if str(given.get(k)) in ("None", k)}  # defaults
        names = given | noted | names
        table, names = frames.table_of(frame, names, layouts(observation_space, action_space))
        log = table.read()
        log.observations = replace(log.observations, names=names["observation"])
        log.actions = replace(log.actions, names=names["action"])
        return episodes_of(log, cls)

    @classmethod
    def from_minari(cls, dataset: Any, *, log_probability: Any = None) -> "Episodes":
        """Read a Minari dataset.

        Costs come from ``infos["cost"]``. Masks come from ``infos["action_mask"]``, or else from
        ``observations["action_mask"]``. If they do not fit the steps, as when the logging
        controller took actions that the masks rule out, they are left out with a warning.

        Parameters
        ----------
        dataset : minari.MinariDataset
            From ``minari.load_dataset``.
        log_probability : float or callable, default=None
            Minari records none. Give a constant for a uniform controller, or a function from an
            episode's data to a value for each of its steps.

        Returns
        -------
        episodes : Episodes
            With the dataset's spaces and its own boundaries between episodes.
        """
        return episodes_of(datasets.log_of(dataset, log_probability), cls)

    def to_dataframe(self) -> Any:
        """Make a pandas DataFrame with a row per step, which `from_dataframe` reads back.

        Returns
        -------
        frame : DataFrame
            With ``episode``, ``step``, the components of the observation and of the action,
            ``reward``, ``terminated`` and ``truncated``. The next observation, ``log_probability``,
            ``cost`` and the mask follow where they are known. It does not hold the spaces.
        """
        return frame_of(self._log)

    @property
    def returns(self) -> Array:
        return self._log.batch.totals(self._log.batch.rewards)

    @property
    def lengths(self) -> Array:
        return self._log.batch.lengths.copy()

    @property
    def observation_space(self) -> Any:
        return self._log.observations.space

    @property
    def action_space(self) -> Any:
        return self._log.actions.space

    def __len__(self) -> int:
        return len(self._log.batch.starts)

    def __getitem__(self, index: Any) -> Any:
        """Some of the episodes, by a number, a slice, or an array of numbers or of booleans."""
        scalar = isinstance(index, int | np.integer)
        chosen = np.array([range(len(self))[index]]) if scalar else np.arange(len(self))[index]
        if not len(chosen):
            raise IndexError("That selects no episode.")
        return episodes_of(replace(self._log, batch=self._log.batch.select(chosen)), type(self))

    def __add__(self, other: "Episodes") -> "Episodes":
        if not isinstance(other, Episodes):
            return NotImplemented
        return episodes_of(as_log([self, other]), type(self))

    def __repr__(self) -> str:
        return f"<Episodes: {len(self)} episodes, {len(self._log.batch)} steps>"

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "Episodes is not an array. Wrap a transformer in sklpg.features.OnObservations."
        )


def episodes_of(log: Any, cls: type[Episodes] = Episodes) -> Episodes:
    episodes = cls.__new__(cls)
    episodes._log = log
    return episodes


def as_log(thing: Any) -> Log | None:
    """What Episodes hold, also as the plain list that a splitter makes of them."""
    if isinstance(thing, list | tuple) and thing and all(isinstance(x, Episodes) for x in thing):
        return Log.join([part._log for part in thing])
    return thing._log if isinstance(thing, Episodes) else None


def open_experience(env: Any, like: Any = None, total_steps: Any = np.inf, **options: Any) -> Any:
    """The `Experience` for any form of ``env``. The options are for environments.

    Keys and named columns come in the order that they have in the policy ``like``.
    """
    if (log := as_log(env)) is None:
        return Environments(resolve(env), like, total_steps, **options)
    log = log.like(like.source, like.actions) if like else log
    return Replay(log, total_steps, options.get("extras") or Extras())
