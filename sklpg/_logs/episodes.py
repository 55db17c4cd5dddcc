"""Logged experience as a sequence of episodes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from .._experience import Environments, Experience, Log, Replay, resolve
from .._spaces import Observations
from .._storage import Stored
from .._utils import Array
from . import columns
from .table import Table

_OPTIONAL = "episode", "step", "terminated", "truncated", "probability", "log_probability"


class Episodes(Stored, Sequence["Episodes"]):
    """Logged experience: a sequence of episodes, which scikit-learn's splitters can split.

    Each argument has a row per step. Rows may be in any order if ``episode`` and ``step`` are
    given. An episode whose log stops early is left out, with a warning. See also
    `from_dataframe`, `from_minari` and `sklpg.rollout`.

    Parameters
    ----------
    observation : array-like
        What the controller saw. For a nested space, a list or Gymnasium's batched form.
    action : array-like
        What it did, before any clipping if that is known.
    reward : array-like
        The reward that followed.
    episode : array-like, default=None
        Episode labels. By default, an episode ends at each terminated or truncated row.
    step : array-like, default=None
        Step numbers or time stamps. By default, the order of the rows.
    terminated, truncated : array-like of bool or of 0 and 1, default=None
        Whether the step reached a terminal state, or a time limit.
    next_observation : array-like, default=None
        Only an episode's last is read. Without it, a truncated episode's last step counts in
        returns but not in value updates.
    probability, log_probability : array-like, default=None
        The chance of the action under the logging controller; for ``Box`` actions its density, in
        their own units. Importance sampling needs one of the two.
    observation_space, action_space : gymnasium.Space, default=None
        By default an unbounded ``Box``, or ``Discrete`` for actions that are a few whole numbers.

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
        observation_space: Any = None,
        action_space: Any = None,
    ) -> None:
        given = {name: value for name, value in locals().items() if name != "self"}
        self._log = Table(given, {}, range(len(reward))).read()

    @classmethod
    def from_dataframe(
        cls,
        frame: Any,
        *,
        observation: str | Sequence[str],
        action: str | Sequence[str] = "action",
        reward: str = "reward",
        observation_space: Any = None,
        action_space: Any = None,
        **names: Any,
    ) -> "Episodes":
        """Read a pandas DataFrame with a row per step.

        Parameters
        ----------
        frame : DataFrame
            The log. Errors name rows by its index.
        observation, action : str or list of str
            The columns of their components. ``predict`` then finds them by name in a DataFrame.
        reward : str, default="reward"
            The column of rewards.
        observation_space, action_space : gymnasium.Space, default=None
            As for `Episodes`.
        **names : str or None
            The columns for ``episode``, ``step``, ``terminated``, ``truncated``, ``probability``,
            ``log_probability`` and ``next_observation``. A column with one of the first six names
            is used unless you give another, or None.

        Returns
        -------
        episodes : Episodes
            In the order of their labels.
        """
        unknown = set(names) - {*_OPTIONAL, "next_observation"}
        if unknown:
            raise TypeError(f"Unknown keywords {sorted(unknown)}; expected some of {_OPTIONAL}.")
        names = {name: name for name in _OPTIONAL if name in frame.columns} | names
        names |= {"observation": observation, "action": action, "reward": reward}
        wanted = {k: np.ravel(v).tolist() for k, v in names.items() if v is not None}
        given: dict[str, Any] = {
            "observation_space": observation_space,
            "action_space": action_space,
        }
        for role, parts in wanted.items():
            missing = [part for part in parts if part not in frame.columns]
            if missing:
                raise ValueError(
                    f"The {role} column {missing[0]!r} is not among {list(frame.columns)}."
                )
            given[role] = frame[parts].to_numpy()
            if role in ("observation", "action"):
                # One at a time, so that an error names the column.
                cells = [columns.numbers(frame[x].tolist(), x, frame.index) for x in parts]
                given[role] = np.column_stack(cells)
        titles = {role: ", ".join(map(str, parts)) for role, parts in wanted.items()}
        log = Table(given, titles, frame.index).read()
        log.observations = replace(log.observations, names=wanted["observation"])
        return episodes_of(log, cls)

    @classmethod
    def from_minari(cls, dataset: Any, *, log_probability: Any = None) -> "Episodes":
        """Read a Minari dataset.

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
            With the dataset's spaces.
        """
        layout, parts = Observations(dataset.observation_space), []
        for data in dataset.iterate_episodes():
            n, seen = len(data.rewards), [leaf.pick(data.observations) for leaf in layout.leaves]
            log_prob = log_probability(data) if callable(log_probability) else log_probability
            parts.append(
                cls(
                    layout.nest([x[:-1] for x in seen]),
                    data.actions,
                    data.rewards,
                    terminated=data.terminations,
                    truncated=data.truncations,
                    next_observation=layout.nest([x[1:] for x in seen]),
                    log_probability=None if log_prob is None else np.broadcast_to(log_prob, n),
                    observation_space=dataset.observation_space,
                    action_space=dataset.action_space,
                )
            )
        return episodes_of(as_log(parts), cls)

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


def open_experience(env: Any, **options: Any) -> Experience:
    """The one place that tells logs from environments. The options are for the latter."""
    log = as_log(env)
    return Environments(resolve(env), **options) if log is None else Replay(log)
