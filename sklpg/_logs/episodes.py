"""Logged experience as a sequence of episodes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from .._experience import Environments, Extras, Log, Replay, resolve
from .._storage import Stored
from .._utils import Array
from . import datasets, frames
from .table import OPTIONAL, Table, layouts
from .writing import computed, frame_of


class Episodes(Stored, Sequence["Episodes"]):
    """Logged experience: a sequence of episodes, which scikit-learn's splitters can split.

    Each argument has one row per step. The rows may be in any order if ``episode`` and ``step`` are
    given, and completely empty rows are skipped. An episode whose log stops early is kept, and
    treated as truncated. See also `from_dataframe`, `from_minari` and `sklpg.rollout`.

    Parameters
    ----------
    observation : array-like
        The observation that the controller received. For a ``Tuple`` or ``Dict`` space, give a list
        of observations, or a batch in the form that Gymnasium's vector environments use.
    action : array-like
        The action that the controller chose, before any clipping if that is known.
    reward : array-like
        The reward that followed.
    episode : array-like, default=None
        A label that says which episode each row belongs to. The labels 1 and "1" are the same, but
        "1.1" and "1.10" are not. By default, an episode ends at each terminated or truncated row.
    step : array-like, default=None
        The time or index of each row, by which the rows of an episode are sorted: numbers,
        ``datetime64`` or ``timedelta64`` values, or an ordered Categorical. Date objects and ISO
        dates as text also work if pandas is installed. By default, the rows keep their order. If
        regularly spaced steps have a gap, the episode is split there as if it had been truncated,
        and a warning is given.
    terminated, truncated : array-like of bool or of 0 and 1, default=None
        Whether the step reached a terminal state, or a time limit.
    next_observation : array-like, default=None
        The observation after the step. It is read only at an episode's last row and before a gap,
        since the next row provides it elsewhere. Without it, the last step of a truncated episode
        counts towards the return, but is not used to learn values.
    probability, log_probability : array-like, default=None
        The probability, or its logarithm, with which the logging controller chose the action. For
        ``Box`` actions it is the probability density, in the actions' own units. Importance
        sampling needs one of the two.
    cost : array-like, default=None
        The cost of each step.
    action_mask : array-like, default=None
        For each step, a row of flags in which 1 marks an allowed action. See the estimators'
        ``mask_actions``.
    observation_space, action_space : gymnasium.Space, default=None
        By default the spaces are inferred: an unbounded ``Box``, or ``Discrete`` for actions that
        take only a few integer values. A warning is given if the inferred action space is doubtful.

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
        reward: str | Callable[[Any], Any] = "reward",
        observation_space: Any = None,
        action_space: Any = None,
        **names: Any,
    ) -> "Episodes":
        """Read a pandas DataFrame with a row per step.

        Column names are matched without regard to case or surrounding whitespace, and spaces and
        hyphens match underscores. An exact match takes precedence. Named levels of the index count
        as columns.

        Parameters
        ----------
        frame : DataFrame
            The log. Errors name rows by its index.
        observation, action : str or list of str
            The columns that hold the components of the observation and of the action. ``predict``
            later finds the observation's columns in a DataFrame by these names. Names that are the
            keys of a ``Dict`` space may come in any order. ``observation`` may be omitted only for
            a frame that was made by `to_dataframe`.
        reward : str or callable, default="reward"
            The column of rewards, or a function that computes them. It gets one episode at a time,
            as a DataFrame of the observation's and the action's columns, checked and in order.
        observation_space, action_space : gymnasium.Space, default=None
            As for `Episodes`.
        **names : str or None
            The names of the columns for ``episode``, ``step``, ``terminated``, ``truncated``,
            ``probability``, ``log_probability`` and ``next_observation``. Except for
            ``next_observation``, a column that already has one of these names is used
            automatically, unless you name another column or pass None. A column such as ``done`` is
            ambiguous and raises an error, until you pass it as ``terminated`` or ``truncated``, or
            pass None to ignore it. ``episode`` may be a list of columns that together identify an
            episode. ``cost`` and ``action_mask`` (one column for each possible action) are read
            only if you name their columns. ``cost`` may be a function, like ``reward``.

        Returns
        -------
        episodes : Episodes
            The episodes, sorted by label: first numbers by value, and then text alphabetically.
        """
        known = *OPTIONAL, "next_observation", "cost", "action_mask"
        if unknown := set(names) - set(known):
            raise TypeError(f"Unknown keywords {sorted(unknown)}; expected some of {known}.")
        noted = getattr(frame, "attrs", {}).get("sklpg", {}) if observation is None else {}
        given = {"observation": observation, "action": action, "reward": reward}
        noted = {k: x for k, x in noted.items() if str(given.get(k)) in ("None", k)}  # defaults
        names = given | noted | names
        formulas = {role: names[role] for role in ("reward", "cost") if callable(names.get(role))}
        # Until they are computed, a column that must hold numbers anyway stands in for them.
        names |= dict.fromkeys(formulas, frames.listed(names["action"])[:1])
        table, names = frames.table_of(frame, names, layouts(observation_space, action_space))
        log = table.read()
        log.observations = replace(log.observations, names=names["observation"])
        log.actions = replace(log.actions, names=names["action"])
        for role, formula in formulas.items():
            setattr(log.batch, f"{role}s", computed(role, formula, log))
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
            The log-probabilities of the logged actions, which Minari does not record. Give a
            constant if the controller chose its actions uniformly at random, or a function that
            takes an episode's data and returns a value for each of its steps.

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
            raise IndexError("The index selects no episode, and Episodes cannot be empty.")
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
