from typing import Literal

import numpy as np

from .._base import OnlineLearner, PolicySearch, Traces, Transition
from .._experience import Batch
from .._maths.temporal import step_size_for
from .._parameters import AutoFlag, Count, Fraction, Positive
from .._policies import Policy
from .._training import Diagnostics, Forms, Parameter, State, TaskTags, unless_published
from .._utils import Array
from ..critics import RidgeCritic
from ..critics._base import new_critic
from ..critics._critics import regress_with

_CRITIC = RidgeCritic(n_refits=20, n_components=32)


class DPGLearner(OnlineLearner):
    tags = TaskTags(actions="Box", stochastic=True, logs=True, instead="OffPAC")
    natural, noise, gamma = Parameter(auto=unless_published), Parameter(), Parameter()

    def start(self) -> None:
        if self.policy.log_std is None:
            self.policy.add_noise(self.noise)

    def unused(self) -> dict[str, str]:
        return {"noise": "on logs"} if self.experience.log else {}

    def iterate(self) -> Diagnostics:
        policy, experience = self.policy, self.experience
        experience.check_memory(self.batch_size, policy.weights.size)
        if not experience.log:  # whose noise is as it was logged
            policy.add_noise(self.decayed(self.noise))
        batch = experience.transitions(policy.actor(noisy=True), self.batch_size, self.rng)
        self.update(policy, batch)
        return {}

    def update(self, policy: Policy, batch: Batch) -> None:
        for step, traces in self.replay(policy, batch):
            self.learn(policy, step, traces)

    def offsets(self, policy: Policy, phi: Array, actions: Array) -> tuple[Array, Array]:
        """``a - mu`` over the noise's deviation, and its products with the features."""
        pi = self.pi(policy, phi)
        offsets = (pi.normalize(actions) - pi.mean) / pi.std
        return offsets, (offsets[:, :, None] * phi[:, None, :]).reshape(len(phi), -1)


class LeastSquaresDPG(DPGLearner):
    critic = State(lambda self: new_critic(_CRITIC, self.policy.observations, self.rng))

    def update(self, policy: Policy, batch: Batch) -> None:
        phi = policy.phi(batch.obs, adapt=True)
        offsets, products = self.offsets(policy, phi, batch.actions)
        extra = np.hstack([products, offsets**2])
        weights = regress_with(self.critic, batch, self.gamma, extra)
        U, curvature = np.split(weights, [policy.weights.size])
        U = U.reshape(policy.weights.shape)
        direction = U if self.natural else U @ phi.T @ phi / len(phi)
        change = phi @ direction.T
        squares, slope = (change**2).mean(axis=0), np.vdot(change, phi @ U.T) / len(phi)
        if squares.sum() > 0:
            # No further than the trust region, nor than the top of the critic's parabola.
            length = self.decayed(self.step_size) / squares.sum() ** 0.5
            length /= max(1.0, -2 * length * (curvature @ squares) / slope)
            policy.weights = policy.weights + length * np.exp(np.c_[policy.log_std]) * direction


class COPDAC(DPGLearner):
    critic_step_size = Parameter()
    U = State(lambda self: np.zeros(self.policy.weights.size))

    def learn(self, policy: Policy, step: Transition, traces: Traces) -> None:
        _, products = self.offsets(policy, step.phi, step.actions)
        v, U = self.value.weights, self.U
        errors = step.errors(products @ U + step.chi @ v, step.next_chi @ v, self.gamma)
        slopes = step.phi @ U.reshape(policy.weights.shape).T
        direction = len(errors) * U if self.natural else (slopes.T @ step.phi).ravel()
        increment = np.append(direction, np.zeros(policy.actions.size)) / self.step_scale()
        self.move(policy, step.phi, increment, errors, self.step_size / 300)
        rate = step_size_for(products, self.critic_step_size / 3, self.phi_square)
        self.U = U + rate * errors @ products
        self.move_critic(step, errors, self.critic_step_size)


class DPG(PolicySearch):
    """Deterministic policy gradient (Silver et al., 2014), for ``Box`` actions.

    The critic has the form ``Q(s, a) = (a - mu(s)) @ U @ phi(s) + V(s)``, where ``mu(s)`` is the
    policy's action and ``phi(s)`` its features. The matrix ``U`` therefore says in which direction
    the action should move. No importance ratios are needed, so DPG can also fit on `Episodes`
    without action probabilities, provided that the logged actions contain some noise.

    Parameters
    ----------
    step_size : float
        How much the actions change per batch, as a multiple of the standard deviation of the
        exploration noise. With ``solver="td"`` it is a learning rate. It decays to a tenth of this
        value by the end of the budget.
    solver : {"auto", "least_squares", "td"}
        ``"least_squares"`` fits the critic to each batch, with an extra term for its curvature in
        the action. ``"td"`` updates the critic and the actor after every step, by temporal
        differences (TD). ``"auto"`` is ``"least_squares"``, or ``"td"`` with ``published=True``.
    natural : bool or "auto"
        Whether to follow the natural gradient ``U`` instead of the plain gradient
        ``U @ mean(phi phi')``. ``"auto"`` means True, unless ``published=True``.
    noise : float
        The standard deviation of the exploration noise, as a fraction of half the action range. It
        decays to a tenth of this value by the end of the budget. After a fit on logs, ``sample``
        uses the noise level of the logs instead.
    critic_step_size : float
        With ``solver="td"``, the critic's learning rate.
    gamma : float
        The discount factor.
    batch_size : int
        Steps per update.

    Notes
    -----
    ``published=True`` turns off the :doc:`additions shared by the estimators </algorithms/index>`,
    and also the following:

    - The least-squares critic and its trust region (or ``solver="td"``).
    - The natural gradient (or ``natural=False``).
    - Dividing the actor's step by the running size of the TD errors, and the decay of the noise.

    What remains is the paper's COPDAC-Q algorithm, in which the actor's learning rate is
    ``step_size / 300``. Steps are sampled a batch at a time and then learned from one by one, so
    the policy that acts lags by up to ``batch_size`` steps.

    References
    ----------
    - Silver, Lever, Heess, Degris, Wierstra and Riedmiller (2014). Deterministic policy gradient
      algorithms. ICML.

    Examples
    --------
    >>> from sklpg import DPG
    >>> from sklpg.simulators import LQR
    >>> plant = LQR([[1.0]], [[1.0]], max_action=3)
    >>> DPG(total_steps=50_000, random_state=0).fit(plant).coef_.round(1)
    array([[-0.6]])
    """

    step_size: Positive = 0.3
    solver: Literal["auto", "least_squares", "td"] = "auto"
    natural: AutoFlag = "auto"
    noise: Positive = 0.3
    critic_step_size: Positive = 0.1
    gamma: Fraction = 0.99
    batch_size: Count = 2048

    _learner = Forms("solver", least_squares=LeastSquaresDPG, td=COPDAC)
