"""A learned model at the point where its best episodes settled: its slopes and step responses."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from .._maths.realisation import StateSpace, minimal
from .._training.learner import is_real
from .._utils import Array
from .angles import changed
from .learned import Learned
from .steps import inputs_of

_NUDGE = 0.01  # of a signal's typical deviation, which is well above the models' rounding
_STEP = 0.05  # of half an action's range, for a step response
_MOST_GROWTH = 10  # of an unstable mode, during that response


class OperatingPoint:
    """The middle of the better episodes' observations, and the action that holds it best."""

    def __init__(self, learned: Learned) -> None:
        self.terms, self.dynamics, self.horizon = learned.terms, learned.dynamics, learned.horizon
        terms, actions, self.moves = self.terms, self.terms.actions, self.dynamics.moves
        if not is_real(actions.space) or terms.source.fixed_std.any():
            raise ValueError(
                "Only a model with real numbers as its observations and actions has slopes; this "
                f"one has {terms.source.space} and {actions.space}. Run it with sklpg.rollout."
            )
        if self.moves.nominal is not None:  # its members stand for the corners of a `Perturb`
            self.moves = replace(self.moves, members=self.moves.nominal)
        self.middle, self.unit = np.median(learned.good, axis=0), learned.units[1]
        self.hidden = self.moves.hidden_after(self.middle[None, terms.size :], terms.size)
        obs = self.middle[None, : len(self.unit)]
        self.obs = changed(obs, 0 * obs, self.dynamics.angles)  # on its circle, if it is an angle

        def drift(x: Array) -> Array:
            action = (actions.centre + actions.scale * x)[None]
            change = self._next_obs(self._at_rest(action), action) - self.obs
            return np.append(change / self.unit, _NUDGE * _NUDGE * x)  # which settles a tie

        best = least_squares(drift, np.zeros(actions.size), self._slopes_of(drift)).x
        self.action = np.clip(actions.centre + actions.scale * best, actions.low, actions.high)

    @staticmethod
    def _slopes_of(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
        def slopes(x: Array) -> Array:
            shifts = _NUDGE * np.eye(len(x))
            return np.transpose([function(x + y) - function(x - y) for y in shifts]) / (2 * _NUDGE)

        return slopes

    def _at_rest(self, action: Array) -> Array:
        """Return the terms of a plant that has long been here, under this action."""
        terms, x = self.terms, self.terms.first(self.obs)
        x[:, terms.sums] = self.middle[terms.sums]
        n_lags = terms.memory.n_actions
        x[:, terms.size - n_lags * action.size :] = np.tile(action, n_lags)
        return x

    def _next_obs(self, states: Array, actions: Array, offsets: Any = 0.0) -> Array:
        """Return the mean prediction, plus any ``offsets``. A clock stands still."""
        d, hidden = len(self.unit), self.hidden.repeat(len(states), axis=0)
        change = self.moves.change(inputs_of(states, actions, d), hidden, False) + offsets
        if clocks := self.dynamics.clocks:
            change[:, clocks.columns] = 0
        return changed(states[:, :d], change, self.dynamics.angles)

    def linearised(self) -> StateSpace:
        """Return a minimal realisation, from deviations of the actions to those of the sensors."""
        terms, scale, d = self.terms, self.terms.actions.scale, len(self.unit)
        n_acted = terms.memory.n_actions * len(scale)
        sizes = self.unit[terms.signals.measured[terms.column[: terms.size - n_acted]]]
        sizes = np.append(sizes, np.tile(scale, terms.memory.n_actions + 1))
        point = np.append(self._at_rest(self.action[None]), self.action)

        def next_obs(x: Array) -> Array:
            return self._next_obs(*np.hsplit((point + sizes * x)[None], [terms.size]))[0]

        (from_obs, from_state), n = terms.matrices(), terms.size
        slopes = from_obs.T @ self._slopes_of(next_obs)(0 * point) + from_state.T * sizes
        A, B = np.hsplit(slopes / sizes[:n, None], [n])
        A, B, C = minimal(StateSpace(A, B, np.eye(d, n)), self.horizon)
        return StateSpace(A, B / scale, C * self.unit[:, None])

    def step_responses(self, n_steps: int | None) -> Array:
        """Return the response to a unit step, by action, member of the model, step and sensor.

        The step is small, and goes towards the middle of the action's range.
        """
        terms, actions, d = self.terms, self.terms.actions, len(self.unit)
        steps = _STEP * actions.scale * np.where(self.action > actions.centre, -1, 1)
        if n_steps is None:
            growth = np.abs(np.linalg.eigvals(self.linearised().A)).max(initial=0)
            is_slow = growth <= _MOST_GROWTH ** (1 / self.horizon)
            n_steps = self.horizon if is_slow else math.ceil(math.log(_MOST_GROWTH, growth))
        rest = self._at_rest(self.action[None])
        n_members = len(self.moves.deviations(inputs_of(rest, self.action[None], d)))
        held = (self.action + np.vstack([0 * steps, np.diag(steps)])).repeat(n_members, axis=0)
        states, lanes = rest.repeat(len(held), axis=0), np.arange(len(held))
        path = [states[:, :d]]
        for _ in range(n_steps):
            offsets = self.moves.deviations(inputs_of(states, held, d))[lanes % n_members, lanes]
            obs = self._next_obs(states, held, offsets)
            if len(path) == 1:  # what would move it even without a step, such as a load
                drift = np.tile(obs[:n_members] - self.obs, (1 + len(steps), 1))
            path.append(obs - drift)
            states = terms.after(states, held, path[-1], applied=held)
        runs = np.reshape(path, (-1, 1 + len(steps), n_members, d)).transpose(1, 2, 0, 3)
        return (runs[1:] - runs[0]) / steps[:, None, None, None]
