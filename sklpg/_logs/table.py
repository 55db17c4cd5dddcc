"""From the columns of a log to whole episodes in order."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._experience import Batch, Log
from .._spaces import Actions, Observations
from .._utils import Array, warn
from . import columns


@dataclass
class Table:
    """Columns by their role. ``titles`` and ``labels`` are what errors call columns and rows."""

    given: Mapping[str, Any]
    titles: Mapping[str, str]
    labels: Any

    def __post_init__(self) -> None:
        if not len(self.labels):
            raise ValueError("The log has no rows.")

    def has(self, role: str) -> bool:
        return self.given.get(role) is not None

    def _space(self, role: str) -> Any:
        if self.has(role + "_space"):
            return self.given[role + "_space"]
        return columns.guess_space(self._column(columns.numbers, role), role == "action")

    def read(self) -> Log:
        """The whole episodes."""
        observations = Observations(self._space("observation"))
        actions = Actions(self._space("action"))
        terminated = self._column(columns.flags, "terminated")
        truncated = self._column(columns.flags, "truncated")
        order, last = self._order(terminated | truncated)
        problem = "the episode ends here, but has later rows. Check the episode and step columns."
        self._refuse(terminated & ~last, "terminated", problem)
        self._refuse(truncated & ~last, "truncated", problem)

        obs = following = self._column(columns.flatten, "observation", layout=observations)
        if self.has("next_observation"):
            following = self._column(
                columns.flatten,
                "next_observation",
                layout=observations,
                optional=~last | terminated,
            )
        taken = self._column(columns.flatten, "action", layout=actions)
        rewards, log_prob = self._numbers("reward"), self._log_prob(actions)

        order = order[_whole_episodes(last[order], terminated[order], truncated[order])]
        ends = last[order]
        lengths = np.diff(np.flatnonzero(ends), prepend=-1)
        t = np.arange(len(order)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        final_obs = following[order[ends]]
        batch = Batch(
            obs[order], taken[order], rewards[order], t, terminated[order], ends, final_obs
        )
        batch.log_prob = None if log_prob is None else log_prob[order]
        return Log(batch, observations, actions, self.has("next_observation"))

    def _order(self, done: Array) -> tuple[Array, Array]:
        """The rows by episode and step, and whether each row is its episode's last."""
        n = len(done)
        step = self._column(columns.ranks, "step") if self.has("step") else np.arange(n)
        if self.has("episode"):
            episode = self._column(columns.ranks, "episode")
        else:
            order = np.argsort(step, kind="stable") if len(set(step)) == n else np.arange(n)
            episode = np.empty(n, int)
            episode[order] = np.cumsum(done[order]) - done[order]
        order = np.lexsort((step, episode))
        ends = np.append(np.diff(episode[order]) != 0, True)
        last, repeated = np.zeros((2, n), bool)
        last[order], repeated[order[1:]] = ends, (np.diff(step[order]) == 0) & ~ends[:-1]
        self._refuse(repeated, "step", "the episode has this step twice.")
        return order, last

    def _log_prob(self, actions: Actions) -> Array | None:
        if self.has("log_probability"):
            return self._numbers("log_probability")
        if not self.has("probability"):
            return None
        p = self._numbers("probability")
        problem = "an action that was taken needs a probability above 0, and at most 1 if discrete."
        self._refuse((p <= 0) | ((p > 1 + 1e-6) & (not actions.n_numeric)), "probability", problem)
        return np.log(p)

    def _column(self, reader: Callable[..., Array], role: str, **kwargs: Any) -> Array:
        title = self.titles.get(role, role)
        return reader(self.given.get(role), column=title, labels=self.labels, **kwargs)

    def _numbers(self, role: str) -> Array:
        return self._column(columns.numbers, role).reshape(len(self.labels))

    def _refuse(self, bad: Array, role: str, problem: str) -> None:
        columns.refuse(bad, self.titles.get(role, role), self.labels, problem)


def _whole_episodes(ends: Array, terminated: Array, truncated: Array) -> Array:
    """Which rows belong to an episode that was logged to its end. The rows are in order."""
    lengths = np.diff(np.flatnonzero(ends), prepend=-1)
    flagged = (terminated | truncated)[ends]
    if truncated.any():
        whole = flagged
    elif flagged.any():  # no flag for the time limit, which only the longest can have reached
        whole = flagged | (lengths == lengths.max())
    else:
        whole = np.ones(len(lengths), bool)
        whole[-1] = len(lengths) < 3 or np.ptp(lengths[:-1]) > 0 or lengths[-1] >= lengths[0]
    if not whole.all():
        warn(
            f"Left out {np.sum(~whole)} episode(s) whose log stops early, since their returns are "
            "unknown. To keep one, mark its last row as truncated."
        )
    return np.repeat(whole, lengths)
