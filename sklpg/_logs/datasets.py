"""From a Minari dataset to a log."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._experience import Log
from .._spaces import parse_masks, takes_masks
from .._utils import Array, warn
from .columns import Column
from .table import Table, layouts


def log_of(dataset: Any, log_probability: Any) -> Log:
    spaces = layouts(dataset.observation_space, dataset.action_space)
    episodes, ids, costs, masks = [], list[int](), [], []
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
        costs.append(_entry(data, "infos", "cost"))
        mask = _entry(data, "infos", "action_mask")
        masks.append(_entry(data, "observations", "action_mask") if mask is None else mask)
    if not episodes:
        raise ValueError("The log has no rows.")
    starts = np.cumsum([0, *(len(parts["reward"][0]) for parts in episodes)])

    def name_row(position: int) -> str:
        i = np.searchsorted(starts, position, side="right") - 1
        return f"{position - starts[i]} of episode {ids[i]}"

    def joined(role: str) -> list[Column]:
        leaves = zip(*(parts[role] for parts in episodes))
        return [Column.of(role, np.concatenate(x), np.arange(starts[-1]), name_row) for x in leaves]

    log = Table({role: joined(role) for role in episodes[0]}, spaces).read()
    batch, rows = log.batch, np.arange(starts[-1])
    # Minari also records the info of the reset. A cost follows its action, and a mask precedes it.
    if any(x is not None for x in costs):
        try:
            values = np.concatenate([_recorded(x, n)[-n:] for x, n in zip(costs, batch.lengths)])
            batch.costs = Column.of("cost", values, rows, name_row).scalars()
        except ValueError as error:
            warn(f"The dataset's costs were left out, so cost_limit cannot use them. {error}")
    if any(x is not None for x in masks) and takes_masks(log.actions):
        try:
            values = np.concatenate([_recorded(x, n)[:n] for x, n in zip(masks, batch.lengths)])
            allowed = parse_masks(log.actions, values, len(rows))
            column = Column.of("action_mask", values, rows, name_row)
            ruled_out = np.asarray((batch.actions > allowed).any(axis=1))
            column.refuse(ruled_out, "it rules out the logged action.")
            batch.masks = allowed
        except ValueError as error:
            warn(f"The dataset's masks were left out, so mask_actions cannot use them. {error}")
    return log


def _entry(data: Any, field: str, key: str) -> Any:
    entries = getattr(data, field, None)
    return entries.get(key) if isinstance(entries, Mapping) else None


def _recorded(values: Any, n_steps: int) -> Array:
    if not np.ndim(values) or len(values) not in (n_steps, n_steps + 1):
        raise ValueError("Every episode needs an entry for each of its steps.")
    return np.asarray(values)
