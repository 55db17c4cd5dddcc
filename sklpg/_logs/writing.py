"""From a log to a pandas DataFrame."""

from importlib import import_module
from typing import Any

import numpy as np

from .._experience import Log
from .._spaces import Layout
from .._utils import Array


def frame_of(log: Log) -> Any:
    batch, columns, roles = log.batch, dict[Any, Any](), dict[str, list[Any]]()

    def add(role: str, values: Any, names: Any = None) -> None:
        for name, column in zip(names or [role], values if names else [values]):
            while name in columns:  # a component may be called "step"
                name = f"{name}_"
            roles.setdefault(role, []).append(name)
            columns[name] = column

    seen = log.observations.component_names()
    add("episode", np.repeat(np.arange(len(batch.starts)), batch.lengths))
    add("step", batch.t)
    add("observation", _components(log.observations, batch.obs), seen)
    add(
        "action",
        _components(log.actions, batch.actions),
        log.actions.names or log.actions.component_names(),
    )
    add("reward", batch.rewards)
    add("terminated", batch.terminated)
    add("truncated", batch.ends & ~batch.terminated)
    if log.has_final_obs:
        following = np.roll(batch.obs, -1, axis=0)
        following[batch.ends] = batch.final_obs
        names = [f"next_{name}" for name in roles["observation"]]
        add("next_observation", _components(log.observations, following), names)
    for role, values in ("log_probability", batch.log_prob), ("cost", batch.costs):
        if values is not None:
            add(role, values)
    if batch.masks is not None:
        add("action_mask", batch.masks.T, [f"action_mask{i}" for i in range(log.actions.size)])
    frame = import_module("pandas").DataFrame(columns)
    frame.attrs["sklpg"] = roles
    return frame


def computed(role: str, formula: Any, log: Log) -> Array:
    """Return what the user's function makes of each episode's observations and actions."""
    frame = frame_of(log)
    frame = frame[frame.attrs["sklpg"]["observation"] + frame.attrs["sklpg"]["action"]]
    parts = []
    for rows in log.batch.segments:
        episode = frame.iloc[rows].reset_index(drop=True)
        parts.append(values := np.asarray(formula(episode), float))
        if values.shape != (len(episode),) or not np.isfinite(values).all():
            raise ValueError(
                f"The function for {role}= must give one finite number for each of an episode's "
                f"{len(episode)} rows; got {values}. After diff() or shift(), add fillna(0)."
            )
    return np.concatenate(parts)


def _components(layout: Layout, flat: Array) -> list[Array]:
    """Numbers as they were logged, and categories as their values."""
    tables = [
        flat[:, leaf.columns] if leaf.choices is None else leaf.read(flat).reshape(len(flat), -1)
        for leaf in layout.leaves
    ]
    return [column for table in tables for column in table.T]
