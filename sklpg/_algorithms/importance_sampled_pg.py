from abc import abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.optimize import minimize

from .._base import PolicySearch
from .._base.action_noise import collect_episodes
from .._experience import Batch, join
from .._maths import kl_step, mean_and_std, ridge, whiten
from .._maths.importance import mixture, normalized
from .._parameters import Count, Fraction, NonNegative, Positive, Steps
from .._policies import Distribution, Fisher, Policy
from .._training import Diagnostics, Forms, Learner, Parameter, State, TaskTags
from .._utils import Array


@dataclass
class Estimate:
    """The weighted importance-sampled return on a fixed pool, and its derivatives."""

    pi: Distribution
    batch: Batch
    returns: Array
    log_behaviour: Array

    def __post_init__(self) -> None:
        log_probs = self.batch.totals(self.pi.log_prob(self.batch.actions))
        self.weights = normalized(log_probs - self.log_behaviour)
        self.value = float(self.weights @ self.returns)
        self.sample_size = float(1 / (self.weights @ self.weights))

    def at(self, theta: Array) -> "Estimate":
        return Estimate(self.pi.at(theta), self.batch, self.returns, self.log_behaviour)

    def gradient(self) -> Array:
        return self._sum_of_scores(self.weights * (self.returns - self.value))

    def sample_size_gradient(self) -> Array:
        u, size = self.weights, self.sample_size
        return self._sum_of_scores(-2 * size**2 * u * (u - 1 / size))

    def _sum_of_scores(self, weights: Array) -> Array:
        return self.pi.gradient(self.batch.actions, np.repeat(weights, self.batch.lengths))


class PoolLearner(Learner):
    tags = TaskTags(stochastic=True, logs=True, needs_probabilities=True)
    n_episodes, n_rounds, max_climbs = Parameter(), Parameter(), Parameter()
    min_sample_share, gamma = Parameter(), Parameter()
    # Each round's policy, its episodes, and their log-probabilities under every pooled policy.
    pool = State([])

    def start(self) -> None:
        if self.policy.log_std is None:
            self.policy.add_noise()

    def unused(self) -> dict[str, str]:
        return dict.fromkeys(("n_episodes", "n_rounds") if self.experience.log else (), "on logs")

    def iterate(self) -> Diagnostics:
        policy, experience = self.policy, self.experience
        if experience.log:  # the log is the pool
            batch = experience.log.batch
            log_behaviour = batch.totals(batch.log_prob)
            experience.budget.spend(int(min(len(batch), max(experience.budget.left, 1))))
        else:
            batch, log_behaviour = self.refill(policy)
        experience.check_memory(len(batch), len(policy.mean))
        pi = policy.distribution(batch.obs, adapt=True, masks=batch.masks)
        estimate = Estimate(
            pi, batch, batch.totals(self.gamma**batch.t * batch.rewards), log_behaviour
        )
        if not self.published:
            estimate = _without_the_luck_of_the_start(estimate)
        size = max(len(log_behaviour) * bool(experience.log), estimate.sample_size)
        floor = min(self.min_sample_share * size, estimate.sample_size)
        if np.ptp(estimate.returns):
            estimate = self.climb(policy, estimate, floor)
            policy.theta = estimate.pi.theta
        return {"effective_sample_size": estimate.sample_size, "entropy": pi.entropy()}

    def refill(self, policy: Policy) -> tuple[Batch, Array]:
        def log_prob(policy: Policy, batch: Batch) -> Array:
            return batch.totals(policy.log_prob(batch))

        new = collect_episodes(self, self.n_episodes)
        pool = [(p, b, np.vstack([rows, log_prob(policy, b)])) for p, b, rows in self.pool]
        policies = [p for p, _, _ in pool] + [policy.copy()]
        pool.append((policies[-1], new, np.array([log_prob(p, new) for p in policies])))
        self.pool = [(p, b, rows[-self.n_rounds :]) for p, b, rows in pool[-self.n_rounds :]]
        _, batches, log_probs = zip(*self.pool)
        counts = np.array([len(batch.starts) for batch in batches])
        return join(batches), mixture(np.hstack(log_probs), counts)

    @abstractmethod
    def climb(self, policy: Policy, estimate: Estimate, floor: float) -> Estimate:
        """Raise the estimate, and keep its effective sample size above ``floor``."""


class LineSearch(PoolLearner):
    damping = Parameter()

    def climb(self, policy: Policy, estimate: Estimate, floor: float) -> Estimate:
        fisher = Fisher(estimate.pi, self.damping)
        for _ in range(self.max_climbs):
            step = kl_step(
                fisher.solve(estimate.gradient()), fisher.dot, self.decayed(self.step_size)
            )
            for halvings in range(4):
                trial = estimate.at(policy.within_bounds(estimate.pi.theta + step / 2**halvings))
                if trial.value > estimate.value and trial.sample_size >= floor:
                    estimate = trial
                    break
            else:
                break
        return estimate


class QuasiNewton(PoolLearner):
    def climb(self, policy: Policy, estimate: Estimate, floor: float) -> Estimate:
        spread, best = estimate.returns.std(), estimate
        unit = np.sqrt(2 * self.decayed(self.step_size)) * self.step_scale()

        def loss(x: Array) -> tuple[float, Array]:
            nonlocal best
            trial = estimate.at(policy.within_bounds(estimate.pi.theta + unit * x))
            if trial.value > best.value and trial.sample_size >= floor:
                best = trial
            shortfall = max(0.0, 1.1 - trial.sample_size / max(floor, 1))
            gradient = (
                trial.gradient() / spread
                + 20 * shortfall * trial.sample_size_gradient() / max(floor, 1)
            )
            return 10 * shortfall**2 - (trial.value - estimate.value) / spread, -unit * gradient

        options = {"maxiter": self.max_climbs}
        minimize(loss, np.zeros_like(unit), jac=True, method="L-BFGS-B", options=options)
        return best


def _without_the_luck_of_the_start(estimate: Estimate) -> Estimate:
    """Subtract what the first observation predicts of the return, which no policy can change."""
    first = estimate.batch.obs[estimate.batch.starts]
    x = whiten(first, *mean_and_std(first))
    if x.shape[1] <= 4:
        i, j = np.triu_indices(x.shape[1])
        x = np.hstack([x, x[:, i] * x[:, j]])
    u = estimate.weights
    if estimate.sample_size > 2 * x.shape[1]:
        x, root = x - u @ x, np.sqrt(len(u) * u)
        slopes = ridge(root[:, None] * x, root * (estimate.returns - estimate.value), 1e-2)
        estimate.returns = estimate.returns - x @ slopes
    return estimate


class ImportanceSampledPG(PolicySearch):
    """Policy search on a pool of past episodes (Peshkin and Shelton, 2002; Tang and Abbeel, 2010).

    It keeps a pool of recent episodes, and maximises an importance-sampled estimate of the return
    on them. The weight of an episode is its probability under the current policy, divided by its
    probability under the mixture of policies that filled the pool. A lower limit on the effective
    sample size prevents overfitting to a few lucky episodes. It can also fit on logged `Episodes`.

    Parameters
    ----------
    step_size : float
        The KL divergence at which the line search of each step begins. It decays to a tenth of this
        value by the end of the budget.
    n_episodes : int
        New episodes per round.
    n_rounds : int
        The number of recent rounds whose episodes stay in the pool.
    max_climbs : int
        The maximum number of optimisation steps on the pool in each round.
    min_sample_share : float
        The lower limit on the effective sample size, as a fraction of its value at the start of the
        round. On logs, it is a fraction of the number of episodes.
    optimizer : {"auto", "line_search", "lbfgs"}
        ``"line_search"`` takes natural-gradient steps, and halves each one until it improves the
        estimate and respects ``min_sample_share``. ``"lbfgs"`` uses L-BFGS, with that limit as a
        penalty. ``"auto"`` is ``"line_search"``, or ``"lbfgs"`` with ``published=True``.
    damping : float
        Added to the diagonal of the Fisher matrix in ``"line_search"``.
    gamma : float
        The discount factor of the returns.

    Notes
    -----
    ``published=True`` turns off the :doc:`additions shared by the estimators </algorithms/index>`,
    and also the following:

    - Subtracting from each return a baseline that is predicted from the first observation.
    - The damped natural gradient; the papers use the plain gradient. ``optimizer="lbfgs"`` turns
      off only this.

    Even with ``published=True``, old episodes leave the pool unless ``n_rounds`` is large. Peshkin
    and Shelton have no limit on the effective sample size; set ``min_sample_share=0`` to remove it.

    References
    ----------
    - Peshkin and Shelton (2002). Learning from scarce experience. ICML.
    - Tang and Abbeel (2010). On a connection between importance sampling and the likelihood ratio
      policy gradient. NIPS 23.

    Examples
    --------
    >>> from sklpg import ImportanceSampledPG
    >>> pg = ImportanceSampledPG(target_return=475, random_state=0).fit("CartPole-v1")
    >>> pg.score("CartPole-v1") > 400
    True
    """

    step_size: Positive = 0.1
    total_steps: Steps = 500_000
    n_episodes: Count = 16
    n_rounds: Count = 8
    max_climbs: Count = 4
    min_sample_share: Fraction = 0.2
    optimizer: Literal["auto", "line_search", "lbfgs"] = "auto"
    damping: NonNegative = 1.0
    gamma: Fraction = 1.0

    _learner = Forms("optimizer", line_search=LineSearch, lbfgs=QuasiNewton)
