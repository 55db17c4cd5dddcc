from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from gymnasium.spaces import Box

from .._base.estimator import Diagnostics, PolicySearch, UnsupportedTask
from .._guides.guides import optimize, pass_cost
from .._guides.model import Model, Paths
from .._guides.objective import GuidedObjective
from .._limits import check_matrix
from .._maths.importance import mixture
from .._parameters import Count, Fraction, Positive, Steps
from .._policies import Policy
from .._policies.likelihood import fit_likelihood
from .._sampling import Outcome, Sampler
from .._typing import Array

_ROUNDS_KEPT = 3


@dataclass(kw_only=True, eq=False, repr=False)
class GuidedPolicySearch(PolicySearch):
    """Guided policy search (Levine and Koltun, 2013), for a `Simulator` with ``Box`` actions.

    Optimises trajectories on the model by iLQG, with derivatives by finite differences, and fits
    the policy to these guides. Every evaluation of the model counts as a step. The dynamics and
    rewards should be smooth.

    Parameters
    ----------
    step_size : float
        The deviation of the noise in guides and policy, in units of half the action range. In the
        variational form it also sets how far a guide strays from the policy.
    form : {"variational", "importance"}
        ``"variational"`` draws new guides each round, from the policy's own trajectories and with
        a reward for staying near it, and clones them. ``"importance"`` clones one set of guides,
        then climbs the importance-sampled return on the guides' and the policy's episodes.
    n_guides : int
        Start states, each with a guide.
    n_episodes : int
        Episodes sampled per guide and round.
    n_passes : int
        The most passes of iLQG per set of guides. A small budget gets fewer passes and guides.
    gamma : float
        The discount.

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
    form: Literal["variational", "importance"] = "variational"
    n_guides: Count = 12
    n_episodes: Count = 2
    n_passes: Count = 3
    gamma: Fraction = 1.0

    _stochastic: ClassVar = True

    def _check_task(self, sampler: Sampler) -> None:
        space = sampler.actions.space
        if not (isinstance(space, Box) and np.issubdtype(space.dtype, np.floating)):
            raise UnsupportedTask(
                f"GuidedPolicySearch needs a Box of real actions; got {space}. Use NPG."
            )
        if any(runner.model is None for runner in sampler.runners):
            raise UnsupportedTask(
                "GuidedPolicySearch needs a model that it can step from any state. Write the task "
                "as a sklpg.Simulator, or use NPG, which needs none."
            )

    def _start(self, policy: Policy, sampler: Sampler) -> None:
        policy.add_noise(self.step_size)
        self._search: dict[str, Any] = {}

    def _iterate(self, policy: Policy, sampler: Sampler) -> Diagnostics:
        model = Model(
            sampler.runners[self.n_iter_ % len(sampler.runners)], policy.actions, sampler.budget
        )
        if self.form == "importance" and self._search:
            paths = self._climb(policy, model)
        else:
            paths = self._guide(policy, model)
        sampler.note(Outcome(paths.rewards.sum(axis=0), paths.alive.sum(axis=0)), None)
        return {}

    def _guide(self, policy: Policy, model: Model) -> Paths:
        """Optimise guides from where the policy goes, and clone them."""

        def mean(states: Array) -> Array:
            return policy.phi(model.observe(states)).dot(policy.weights.T)

        def bonus(states: Array, actions: Array) -> Array:  # tau * log pi(a | s)
            gaps = actions - np.clip(mean(states), model.low, model.high)
            return -tau / 2 * (gaps**2).sum(axis=1)

        variational, std = self.form == "variational", self._decayed(self.step_size)
        starts, n_passes = self._plan(policy, model, self.n_passes * (1 if variational else 4))
        episodes = paths = model.run(starts, lambda t, states: mean(states))
        tau = 0.02 * paths.rewards[paths.alive].std() / self.step_size**2  # in the rewards' units
        limit = model.horizon
        if variational:
            # Far from the optimum, iLQG finds only poor local optima over a whole episode. So the
            # first guides are many and short, and start both in and along the policy's episodes.
            model.horizon = min(limit, max(10, int(limit * (0.2 + self._progress**6))))
            n_guides = len(starts) * limit // model.horizon
            along = self._rng.choice(paths.states[paths.alive], n_guides // 4)
            starts = np.vstack([model.initial(n_guides - len(along), self._rng), along])
            paths = model.run(starts, lambda t, states: mean(states))
        guides = optimize(model, paths, self.gamma, n_passes, std, bonus if variational else None)
        samples = guides.sample(model, self.n_episodes, self._rng)

        # The guides' means have the same best fit as their samples, without the noise.
        guide = np.repeat(np.arange(len(starts)), self.n_episodes)
        means = np.array([guides.mean(t, states, guide) for t, states in enumerate(samples.states)])
        used = samples.alive.copy()
        used[-(-2 * model.horizon // 3) :] = False  # a guide's last steps are short-sighted
        pi = policy.distribution(samples.obs[used], adapt=True)
        # Where both are at a bound they agree, and must not pull the policy's slopes flat.
        targets = np.clip(means[used], model.low, model.high)
        targets += pi.mean - np.clip(pi.mean, model.low, model.high)
        taken = policy.actions.centre + policy.actions.scale * targets
        policy.theta = fit_likelihood(pi, taken, np.full(len(pi), 1 / len(pi)), 1e-3)
        policy.add_noise(std)
        if not variational:
            pull = 0.01 * float(samples.rewards[samples.alive].std())
            self._search = {"guides": guides, "samples": samples, "rounds": [], "best": None}
            self._search |= {"pull": pull, "first_pull": pull}
        return episodes

    def _plan(self, policy: Policy, model: Model, n_passes: int) -> tuple[Array, int]:
        """Start states and passes of iLQG that take at most a sixth of the budget."""
        starts = model.initial(self.n_guides, self._rng)
        affordable = max(1, int(self.total_steps / 6 / pass_cost(model, starts.shape[1])))
        starts, size = starts[:affordable], starts.shape[1] + model.actions.size
        n_rows = model.horizon * len(starts) * size**2
        advice = "Use fewer guides, or NPG, which needs no derivatives."
        check_matrix("the expansion", n_rows, max(size, len(policy.mean)), advice)
        return starts, min(n_passes, affordable // len(starts))

    def _climb(self, policy: Policy, model: Model) -> Paths:
        """Try the policy, keep the best so far, and maximise the guided objective from there."""
        search, rng = self._search, self._rng
        guides, std = search["guides"], np.exp(np.asarray(policy.log_std))

        def control(t: int, states: Array) -> Array:
            mean = policy.phi(model.observe(states)).dot(policy.weights.T)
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
