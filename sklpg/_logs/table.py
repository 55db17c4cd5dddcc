"""From the columns of a log to episodes in order."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from .._experience import Batch, Log
from .._spaces import Actions, Observations, parse_masks
from .._utils import Array, check_matrix, warn
from . import members
from .columns import Column, filled_rows
from .order import Order, arrange, lengths_of

# A DataFrame's column with one of these names is used without being asked for.
OPTIONAL = "episode", "step", "terminated", "truncated", "probability", "log_probability"


def layouts(observation_space: Any, action_space: Any) -> dict[str, Any]:
    """By role, for the spaces that are given."""
    seen = None if observation_space is None else Observations(observation_space)
    taken = None if action_space is None else Actions(action_space)
    return {"observation": seen, "next_observation": seen, "action": taken}


@dataclass
class Table:
    """The columns that a log has for each role, and the `layouts` of its spaces."""

    columns: Mapping[str, list[Column]]
    layouts: Mapping[str, Any]

    @classmethod
    def of_arrays(cls, given: Mapping[str, Any], layouts: Mapping[str, Any]) -> "Table":
        rows, columns = np.arange(len(given["reward"])), {}
        for role, values in given.items():
            if role in layouts and values is not None:
                columns[role] = members.split(values, layouts[role], role, rows)
            elif values is not None:
                columns[role] = [Column.of(role, values, rows)]
        filled = filled_rows(chain(columns["reward"], *columns.values()), len(rows))
        if len(filled) < len(rows):
            columns = {role: [x.take(filled) for x in parts] for role, parts in columns.items()}
        return cls(columns, layouts)

    def one(self, role: str) -> Column:
        column, *others = self.columns[role]
        if others:
            raise ValueError(f"{role} takes one column; got {len(others) + 1}.")
        return column

    def flags(self, role: str) -> Array:
        absent = role not in self.columns
        return np.zeros(len(self.one("reward").rows), bool) if absent else self.one(role).flags()

    @cached_property
    def order(self) -> Order:
        flags = {role: self.flags(role) for role in ("terminated", "truncated")}
        step = self.one("step") if "step" in self.columns else None
        return arrange(self.columns.get("episode", []), step, **flags)

    def read(self) -> Log:
        """The episodes. One that has a gap or stops early is truncated there."""
        order = self.order
        problem = "the episode ends here, but has later rows. Check the episode and step columns."
        for role in filter(self.columns.__contains__, ("terminated", "truncated")):
            too_soon = self.flags(role)[order.rows] & ~order.last
            self.one(role).take(order.rows).refuse(too_soon, problem)
        rows, ends = order.rows, order.last | order.gap
        terminated = self.flags("terminated")[rows]
        seen, taken = (members.numbers(self.columns[role]) for role in ("observation", "action"))
        rewards = self.one("reward").scalars()[rows]
        observations = self.layouts["observation"] or Observations(members.guess_box(seen))
        actions = self.layouts["action"] or Actions(members.guess_actions(taken))
        for what, layout in ("observations", observations), ("actions", actions):
            advice = "Read fewer episodes, or use a smaller space: each category takes a column."
            check_matrix(f"the log's {what}", len(rows), layout.size, advice)

        # Categories widen a table, so it is put in order first.
        obs = members.components(seen, observations)[rows]
        chosen = members.components(taken, actions)[rows]
        cut = ~(terminated | self.flags("truncated")[rows])[ends]
        following = self._following(observations, rows[ends], terminated[ends], cut)
        optional = {name: x[rows] for name, x in self._optional(actions).items()}
        lengths = lengths_of(ends)
        batch = Batch(
            observations.from_components(obs),
            actions.from_components(chosen),
            rewards,
            np.arange(len(rows)) - np.repeat(np.cumsum(lengths) - lengths, lengths),
            terminated,
            ends,
            observations.from_components(obs[ends] if following is None else following),
            **optional,
        )
        if (
            batch.masks is not None
            and (ruled_out := (batch.actions > batch.masks).any(axis=1)).any()
        ):
            self.one("reward").take(rows).refuse(ruled_out, "the mask rules out the logged action.")
        self._warn_of_gaps(order)
        return Log(batch, observations, actions, following is not None, order.period)

    def _following(
        self, layout: Observations, rows: Array, terminated: Array, cut: Array
    ) -> Array | None:
        """The observations after the last ``rows``, if all that matter are known.

        At a row that is ``cut``, the log stops or has a gap, and no flag ends the episode.
        """
        if "next_observation" not in self.columns:
            return None
        columns = [
            replace(x, cells=x.floats()).take(rows) for x in self.columns["next_observation"]
        ]
        for column in self.columns["next_observation"]:
            column.take(rows[~terminated & ~cut]).numbers()
        if not all(np.isfinite(column.cells[cut]).all() for column in columns):
            return None  # it was logged only where an episode really ends
        return members.components(columns, layout, lenient=terminated)

    def _optional(self, actions: Actions) -> dict[str, Array]:
        """The optional fields of a Batch that the log has, in the order of its own rows."""
        fields = {}
        if "log_probability" in self.columns:
            fields["log_prob"] = self.one("log_probability").scalars()
        elif "probability" in self.columns:
            p = self.one("probability").scalars()
            self.one("probability").refuse(
                (p <= 0) | ((p > 1 + 1e-6) & (not actions.n_numeric)),
                "an action that was taken needs a probability above 0, and at most 1 if discrete.",
            )
            fields["log_prob"] = np.log(p)
        if "cost" in self.columns:
            fields["costs"] = self.one("cost").scalars()
        if "action_mask" in self.columns:
            flags = [x.numbers() for x in self.columns["action_mask"]]
            table = np.hstack([x.reshape(len(x), -1) for x in flags])
            fields["masks"] = parse_masks(actions, table, len(table))
        return fields

    def _warn_of_gaps(self, order: Order) -> None:
        if len(gaps := np.flatnonzero(order.gap)):
            step, (before, after) = self.one("step").single(), order.rows[gaps[0] :][:2]
            warn(
                f"{step.where(after)}: step {step.cells[after]} follows {step.cells[before]}, so "
                f"rows are missing. Episodes were split at {len(gaps)} such gap(s), as if "
                "truncated, and each part has its own return. If no row is missing, sort the rows "
                "and pass step=None, or convert dates such as 20240131 with pandas.to_datetime."
            )
