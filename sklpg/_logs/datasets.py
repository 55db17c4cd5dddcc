"""From a Minari dataset to the columns of each role."""

from typing import Any

import numpy as np

from .columns import Column
from .table import Table, layouts


def table_of(dataset: Any, log_probability: Any) -> Table:
    spaces = layouts(dataset.observation_space, dataset.action_space)
    episodes, ids = [], list[int]()
    for data in dataset.iterate_episodes():
        if not (n := len(data.rewards)):
            continue
        seen = [leaf.pick(data.observations) for leaf in spaces["observation"].leaves]
        # The dataset says where an episode ends, whatever flags it has on the way.
        last = np.arange(n) == n - 1
        parts = {
            "observation": [x[:-1] for x in seen],
            "next_observation": [x[1:] for x in seen],
            "action": [leaf.pick(data.actions) for leaf in spaces["action"].leaves],
            "reward": [data.rewards],
            "terminated": [last & bool(data.terminations[-1])],
            "truncated": [last],
        }
        if log_probability is not None:
            log_prob = log_probability(data) if callable(log_probability) else log_probability
            parts["log_probability"] = [np.broadcast_to(log_prob, n)]
        episodes.append(parts)
        ids.append(getattr(data, "id", len(ids)))
    if not episodes:
        raise ValueError("The log has no rows.")
    starts = np.cumsum([0, *(len(parts["reward"][0]) for parts in episodes)])

    def name_row(position: int) -> str:
        i = np.searchsorted(starts, position, side="right") - 1
        return f"{position - starts[i]} of episode {ids[i]}"

    def joined(role: str) -> list[Column]:
        leaves = zip(*(parts[role] for parts in episodes))
        return [Column.of(role, np.concatenate(x), np.arange(starts[-1]), name_row) for x in leaves]

    return Table({role: joined(role) for role in episodes[0]}, spaces)
