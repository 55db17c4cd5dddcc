from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from .._base.estimator import Diagnostics, PolicySearch, UnsupportedTask
from .._base.online import OnlineRule, Traces, Transition
from .._logs.replay import Replay
from .._maths.temporal import step_size_for
from .._parameters import Count, Flag, Fraction, Positive
from .._policies import Policy
from .._sampling import Batch
from .._seeding import seeded_clone
from .._typing import Array
from ..critics import RidgeCritic


@dataclass(kw_only=True, eq=False, repr=False)
class DPG(OnlineRule, PolicySearch):
    """Deterministic policy gradient, COPDAC-Q (Silver et al., 2014), for ``Box`` actions.

    The critic ``Q(s, a) = (a - mu(s)) @ U @ phi(s) + V(s)`` says which way the action ``mu(s)``
    should move. No importance ratios are needed, so it also fits on `Episodes` that have no
    probabilities, provided that their actions have some noise.

    Parameters
    ----------
    step_size : float
        The change in the actions per batch, over the deviation of the noise. With
        ``solver="td"``, a learning rate. It falls to a tenth over the budget.
    solver : {"least_squares", "td"}
        Fit the critic to each batch, with a term for its curvature in the action, or move the
        critic and the actor after every step as in the paper.
    natural : bool
        Move along ``U``, which is the natural gradient, and not along ``U @ mean(phi phi')``.
    noise : float
        The deviation of the exploration, in units of half the action range. It falls to a tenth
        over the budget. On logs, ``sample`` keeps the logs' own noise.
    critic_step_size : float
        With ``solver="td"``, the critic's learning rate.
    gamma : float
        The discount.
    batch_size : int
        Steps per update.

    Examples
    --------
    >>> from sklpg import DPG
    >>> from sklpg.simulators import LQR
    >>> DPG(random_state=0).fit(LQR([[1.0]], [[1.0]], max_action=3)).coef_.round(1)
    array([[-0.6]])
    """

    step_size: Positive = 0.3
    solver: Literal["least_squares", "td"] = "least_squares"
    natural: Flag = True
    noise: Positive = 0.3
    critic_step_size: Positive = 0.1
    gamma: Fraction = 0.99
    batch_size: Count = 2048

    _stochastic: ClassVar = True
    _learns_from_logs: ClassVar = True

    def _check_task(self, sampler: Any) -> None:
        if sampler.actions.groups:
            raise UnsupportedTask(
                f"DPG needs Box actions; got {sampler.actions.space}. Use OffPAC."
            )

    def _start(self, policy: Policy, sampler: Any) -> None:
        self._start_rule()
        if policy.log_std is None:
            policy.add_noise(self.noise)
        self._critic = seeded_clone(RidgeCritic(n_refits=20, n_components=32), self._rng)
        self._critic._start(policy.observations)

    def _iterate(self, policy: Policy, sampler: Any) -> Diagnostics:
        sampler.check_memory(self.batch_size, policy.weights.size)
        if isinstance(sampler, Replay):
            batch = sampler.draw(self.batch_size, self._rng)[0]
        else:
            policy.add_noise(self._decayed(self.noise))
            batch = sampler.transitions(policy.actor(noisy=True), self.batch_size, self._rng)
        if self.solver == "td":
            for step, traces in self._replay(policy, batch):
                self._learn(policy, step, traces)
        else:
            self._update(policy, batch)
        return {}

    def _offsets(self, policy: Policy, phi: Array, actions: Array) -> tuple[Array, Array]:
        """``a - mu`` over the noise's deviation, and its products with the features."""
        pi = self._pi(policy, phi)
        offsets = (pi.normalize(actions) - pi.mean) / pi.std
        return offsets, (offsets[:, :, None] * phi[:, None, :]).reshape(len(phi), -1)

    def _update(self, policy: Policy, batch: Batch) -> None:
        phi = policy.phi(batch.obs, adapt=True)
        offsets, products = self._offsets(policy, phi, batch.actions)
        extra = np.hstack([products, offsets**2])
        _, weights = self._critic._regress(batch, self.gamma, 0.0, extra)
        U, curvature = np.split(weights, [policy.weights.size])
        U = U.reshape(policy.weights.shape)
        direction = U if self.natural else U @ phi.T @ phi / len(phi)
        change = phi @ direction.T
        squares, slope = (change**2).mean(axis=0), np.vdot(change, phi @ U.T) / len(phi)
        if squares.sum() > 0:
            # No further than the trust region, nor than the top of the critic's parabola.
            length = self._decayed(self.step_size) / squares.sum() ** 0.5
            length /= max(1.0, -2 * length * (curvature @ squares) / slope)
            policy.weights = policy.weights + length * np.exp(np.c_[policy.log_std]) * direction

    def _learn(self, policy: Policy, step: Transition, traces: Traces) -> None:
        _, products = self._offsets(policy, step.phi, step.actions)
        v, U = self._value.weights, self._memory.get("U", np.zeros(products.shape[1]))
        errors = step.errors(products @ U + step.chi @ v, step.next_chi @ v, self.gamma)
        slopes = step.phi @ U.reshape(policy.weights.shape).T
        direction = len(errors) * U if self.natural else (slopes.T @ step.phi).ravel()
        increment = np.append(direction, np.zeros(policy.actions.size)) / policy.step_scale()
        self._move(policy, step.phi, increment, errors, self.step_size / 300)
        rate = step_size_for(products, self.critic_step_size / 3, self._memory["phi_square"])
        self._memory["U"] = U + rate * errors @ products
        self._move_critic(step, errors, self.critic_step_size)
