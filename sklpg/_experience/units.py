"""Units for actions that have no bounds."""

from dataclasses import replace

import numpy as np

from .._policies import LinearActor
from .._spaces import Actions
from .._utils import Array, draw_seeds
from .interface import Budget
from .open_task import OpenTask

_STARTS, _STEPS = 8, 5


def measure_actions(
    task: OpenTask, budget: Budget, max_steps: float, rng: np.random.Generator
) -> Actions:
    """Find units for the action components that have no bounds to give them any.

    A component's unit is three times the size at which holding it for a few steps changes the
    rewards as much as they vary by themselves: methods narrow a search more readily than they
    widen it. It stays 1 where no such size is found.
    """
    actions, width = task.lanes.actions, task.lanes.width or _STARTS
    seed, stop = int(rng.integers(2**63)), budget.spent + max_steps
    idle = np.zeros((task.lanes.observations.size, actions.size))

    def rewards(output: int, size: float) -> Array:
        held = np.clip(0.0, actions.low, actions.high)
        held[output] += size
        actor = LinearActor(actions, None, idle, held)
        seeds = draw_seeds(np.random.default_rng(seed), _STARTS)
        groups = [np.resize(seeds[i:], width) for i in range(0, _STARTS, width)]
        batches = [task.fresh_steps(budget, actor, group, _STEPS).batch for group in groups]
        return np.concatenate([np.resize(batch.rewards, width * _STEPS) for batch in batches])

    if not actions.unbounded.any():
        return actions
    round_cost = 2 * -(-_STARTS // width) * width * _STEPS
    if max_steps < 3 * round_cost:
        return actions
    still = rewards(0, 0.0)
    reference = still.std() if still.std() > 1e-9 * np.abs(still).max() else np.abs(still).mean()
    unit, guess = np.ones(actions.size), 1.0
    for output in np.flatnonzero(actions.unbounded).tolist() if reference else ():
        size, effect = guess, np.nan
        unit[output] = guess
        while 1e-9 < size < 1e9 and budget.spent + round_cost <= stop:
            changes = [np.abs(rewards(output, sign * size) - still).mean() for sign in (1, -1)]
            previous, effect = effect, np.log(max(changes) / reference + 1e-300)
            if previous * effect <= 0:  # we have passed the size: interpolate
                back = 10.0 ** np.sign(previous)
                unit[output] = guess = 3 * size * back ** (effect / (effect - previous))
                break
            if abs(effect - previous) < 0.01:  # the size makes no difference
                break
            size *= 0.1 if effect > 0 else 10.0
    return replace(actions, unit=unit)
