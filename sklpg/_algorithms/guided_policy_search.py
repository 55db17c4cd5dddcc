from abc import abstractmethod
from typing import Literal

import numpy as np

from .._base import PolicySearch
from .._experience import Outcome
from .._guides.guides import Guides, optimize, pass_cost
from .._guides.model import Model, Paths
from .._guides.objective import GuidedObjective
from .._maths.importance import mixture
from .._parameters import Count, Fraction, Positive, Steps
from .._policies import Policy, fit_likelihood
from .._training import Diagnostics, Forms, Learner, Parameter, State, TaskTags
from .._utils import Array, check_matrix

_ROUNDS_KEPT = 3


class GuidedLearner(Learner):
    tags = TaskTags(
        actions="real", stochastic=True, needs_simulator=True, plans_without_memory=True
    )
    n_guides, n_episodes, n_passes, gamma = Parameter(), Parameter(), Parameter(), Parameter()

    def start(self) -> None:
        self.policy.add_noise(self.step_size)

    def iterate(self) -> Diagnostics:
        envs = self.experience
        task = envs.tasks[self.training.n_iter % envs.n_tasks]
        paths = self.update(self.policy, Model(task, self.policy.actions, envs.budget))
        envs.note(Outcome(paths.rewards.sum(axis=0), paths.alive.sum(axis=0)), None)
        return {}

    @abstractmethod
    def update(self, policy: Policy, model: Model) -> Paths:
        """Improve the policy, and give the episodes that it ran."""

    def mean(self, model: Model, states: Array) -> Array:
        return self.policy.phi(model.observe(states)).dot(self.policy.weights.T)

    def run(self, model: Model, starts: Array) -> Paths:
        return model.run(starts, lambda t, states: self.mean(model, states))

    def clone(self, policy: Policy, model: Model, guides: Guides) -> Paths:
        """Fit the policy to samples from the guides, and give those."""
        samples = guides.sample(model, self.n_episodes, self.rng)

        # The guides' means have the same best fit as their samples, without the noise.
        guide = np.repeat(np.arange(guides.states.shape[1]), self.n_episodes)
        means = np.array([guides.mean(t, states, guide) for t, states in enumerate(samples.states)])
        used = samples.alive.copy()
        if not self.published:
            used[-(-2 * model.horizon // 3) :] = False  # a guide's last steps are short-sighted
        pi = policy.distribution(samples.obs[used], adapt=True)
        # Where both are at a bound they agree, and must not pull the policy's slopes flat.
        targets = np.clip(means[used], model.low, model.high)
        targets += pi.mean - np.clip(pi.mean, model.low, model.high)
        if self.published:
            targets = samples.actions[used]
        taken = policy.actions.centre + policy.actions.scale * targets
        policy.theta = fit_likelihood(pi, taken, np.full(len(pi), 1 / len(pi)), 1e-3)
        policy.add_noise(self.decayed(self.step_size))
        return samples

    def plan(self, policy: Policy, model: Model, n_passes: int) -> tuple[Array, int]:
        """Start states and passes of iLQG that take at most a sixth of the budget."""
        starts = model.initial(self.n_guides, self.rng)
        affordable = max(1, int(self.total_steps / 6 / pass_cost(model, starts.shape[1])))
        starts, size = starts[:affordable], starts.shape[1] + model.actions.size
        n_rows = model.horizon * len(starts) * size**2
        advice = "Use fewer guides, or NPG, which needs no derivatives."
        check_matrix("the finite-difference batch", n_rows, max(size, len(policy.mean)), advice)
        return starts, min(n_passes, affordable // len(starts))


class VariationalGuidance(GuidedLearner):
    def update(self, policy: Policy, model: Model) -> Paths:
        def bonus(states: Array, actions: Array) -> Array:  # tau * log pi(a | s)
            gaps = actions - np.clip(self.mean(model, states), model.low, model.high)
            return -tau / 2 * (gaps**2).sum(axis=1)

        starts, n_passes = self.plan(policy, model, self.n_passes)
        paths, limit = self.run(model, starts), model.horizon
        tau = 0.02 * paths.rewards[paths.alive].std() / self.step_size**2  # in the rewards' units
        # Far from the optimum, iLQG finds only poor local optima over a whole episode. So the
        # first guides are many and short, and start both in and along the policy's episodes.
        if not self.published:
            model.horizon = min(limit, max(10, int(limit * (0.2 + self.training.progress**6))))
        n_guides = len(starts) * limit // model.horizon
        along = self.rng.choice(paths.states[paths.alive], 0 if self.published else n_guides // 4)
        short = self.run(model, np.vstack([model.initial(n_guides - len(along), self.rng), along]))
        std = self.decayed(self.step_size)
        self.clone(policy, model, optimize(model, short, self.gamma, n_passes, std, bonus))
        return paths


class ImportanceGuidance(GuidedLearner):
    search = State({})

    def update(self, policy: Policy, model: Model) -> Paths:
        if self.search:
            return self.climb(policy, model)
        starts, n_passes = self.plan(policy, model, 4 * self.n_passes)
        paths = self.run(model, starts)
        guides = optimize(model, paths, self.gamma, n_passes, self.decayed(self.step_size))
        samples = self.clone(policy, model, guides)
        pull = 0.01 * float(samples.rewards[samples.alive].std())
        self.search = {"guides": guides, "samples": samples, "rounds": [], "best": None}
        self.search |= {"pull": pull, "first_pull": pull}
        return paths

    def climb(self, policy: Policy, model: Model) -> Paths:
        """Try the policy, keep the best so far, and maximise the guided objective from there."""
        search, rng = self.search, self.rng
        guides, std = search["guides"], np.exp(np.asarray(policy.log_std))

        def control(t: int, states: Array) -> Array:
            mean = self.mean(model, states)
            return mean + std * rng.standard_normal(mean.shape)

        paths = model.run(np.repeat(guides.states[0], self.n_episodes, axis=0), control, rng)
        discounts = self.gamma ** np.arange(model.horizon)
        achieved = float((discounts @ paths.rewards).mean())
        better = search["best"] is None or achieved > search["best"][1]
        if better:
            search["best"] = policy.theta, achieved
        pull = search["pull"] * (0.1 if better else 10)
        search["pull"] = pull = float(
            np.clip(pull, search["first_pull"] / 100, search["first_pull"] * 100)
        )
        search["rounds"] = [*search["rounds"], (policy.theta, paths)][-_ROUNDS_KEPT:]

        pool = Paths.join([search["samples"], *(paths for _, paths in search["rounds"])])
        objective = GuidedObjective(policy, pool, discounts, pull)
        log_probs = [
            *guides.log_prob(pool),
            *(objective.log_prob(theta)[1] for theta, _ in search["rounds"]),
        ]
        counts = np.r_[
            np.ones(guides.states.shape[1]), np.full(len(search["rounds"]), guides.states.shape[1])
        ]
        objective.log_behaviour = mixture(np.cumsum(log_probs, axis=1), counts)
        policy.theta = objective.maximize(search["best"][0])
        return paths


class GuidedPolicySearch(PolicySearch):
    """Guided policy search (Levine and Koltun, 2013), for a `Simulator` with ``Box`` actions.

    It optimises trajectories on the simulator by iterative LQG (iLQG), with derivatives from finite
    differences. The policy is then fitted to these optimised trajectories, which are called guides.
    Every evaluation of the simulator counts as a step of the budget. The dynamics and the rewards
    should be smooth.

    Parameters
    ----------
    step_size : float
        The standard deviation of the noise in the guides and in the policy, as a fraction of half
        the action range. In the variational form it also sets how far a guide may depart from the
        policy.
    form : {"auto", "variational", "importance"}
        ``"variational"`` optimises new guides in each round, starting from the policy's own
        trajectories and with a reward for staying near the policy, and then trains the policy to
        imitate them. ``"importance"`` imitates one set of guides, and then maximises an
        importance-sampled estimate of the return, from the episodes of the guides and of the
        policy. ``"auto"`` is ``"variational"``, or ``"importance"`` with ``published=True``.
    n_guides : int
        The number of guides, each of which begins at its own initial state.
    n_episodes : int
        Episodes sampled per guide and round.
    n_passes : int
        The maximum number of iLQG iterations for each set of guides. With a small budget, fewer
        iterations and fewer guides are used.
    gamma : float
        The discount factor.

    Notes
    -----
    ``published=True`` turns off the :doc:`additions shared by the estimators </algorithms/index>`,
    and also the following:

    - The variational form, which comes from the second paper in the references.
      ``form="importance"`` turns off only this.
    - Imitating the guides' clipped mean actions over the first two thirds of their steps, instead
      of all their sampled actions.
    - In the variational form, using short guides that start at points along the episodes.

    Even with ``published=True``, only the shape of the guides' noise covariance comes from iLQG, as
    ``-inv(Q_aa)``. ``step_size`` sets its size, and also the initial noise of the policy. The
    importance form computes its guides once, and pools their samples with the policy's episodes
    from the last three rounds.

    References
    ----------
    - Levine and Koltun (2013). Guided policy search. ICML.
    - Levine and Koltun (2013). Variational policy search via trajectory optimization. NIPS 26.
    - Todorov and Li (2005). A generalized iterative LQG method for locally-optimal feedback control
      of constrained nonlinear stochastic systems. American Control Conference.

    Examples
    --------
    >>> from sklpg import GuidedPolicySearch
    >>> from sklpg.simulators import LQR
    >>> search = GuidedPolicySearch(total_steps=500_000, random_state=0)
    >>> search.fit(LQR([[1.0]], [[1.0]], max_action=3)).coef_.round(1)
    array([[-0.6]])
    """

    step_size: Positive = 0.2
    total_steps: Steps = 3_000_000
    form: Literal["auto", "variational", "importance"] = "auto"
    n_guides: Count = 12
    n_episodes: Count = 2
    n_passes: Count = 3
    gamma: Fraction = 1.0

    _learner = Forms("form", variational=VariationalGuidance, importance=ImportanceGuidance)
