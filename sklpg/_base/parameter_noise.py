"""Bases of the methods that explore with noise in their parameters."""

from abc import abstractmethod
from typing import Any

import numpy as np

from .._parameters import AutoFlag, AutoPositive, Fraction, OptionalCount, Steps
from .._policies import Policy
from .._training import Diagnostics, Learner, Parameter, State, TaskTags, unless_published
from .._utils import Array, check_matrix, draw_seeds
from .estimator import PolicySearch
from .objective import Objective


def default_radius(learner: Learner) -> float:
    return learner.first_noise(0.5, 0.25)


class ParameterLearner(Learner):
    """Sees only the returns of deterministic policies near the current one."""

    tags, survey_steps = TaskTags(functions=True), 1024
    first_radius = Parameter("radius", auto=default_radius, first_only=True)
    adapt_radius, n_episodes, gamma = Parameter(auto=unless_published), Parameter(), Parameter()
    use_ranks: Any = Parameter(auto=unless_published)
    radius = State(lambda self: self.first_radius)
    longest = State(0)  # of the episodes so far
    effort = State(1.0)  # episodes per policy, as the noise calls for
    witnesses = State([])  # a winner and a middling policy of the last population

    def explore_again(self) -> None:
        self.radius = np.maximum(self.radius, self.first_radius / 2)

    def iterate(self) -> Diagnostics:
        policy, experience = self.policy, self.experience
        rivals = [policy.theta] * self.adapt_radius + [x.theta_for(policy) for x in self.witnesses]
        options = self.gamma, self.use_ranks, rivals, self.mostly_fails()
        f = Objective(policy, experience, self.scenarios(), *options)
        before = policy.theta
        diagnostics = self.update(policy, f) or {}
        self.after_moving(policy.theta - before)
        self.longest = max(self.longest, f.longest)
        if self.adapt_radius:
            self.radius = np.clip(self.radius * self.widening(f), 1e-6, self.widest(f))
        if not self.published:
            self.size_effort(f)
            policy.keep_within_reach(0 if f.is_clipped else 2)  # far past a bound, all would tie
        if policy.adapts and f.n_steps:
            self.whiten(policy, f)
        return {"radius": float(np.mean(self.radius)), **diagnostics}

    def size_effort(self, f: Objective) -> None:
        """A winner that loses on new episodes won by luck, so more episodes are needed."""
        most = self.most_episodes()
        if self.witnesses and len(f.rival_returns):
            lost = f.rival_returns[-2] < f.rival_returns[-1]
            self.effort = float(np.clip(self.effort * (1.5 if lost else 0.85), 1, most))
            self.radius = self.radius * (0.8 if lost and self.adapt_radius else 1)
        due = self.effort > 1 or self.training.n_iter % 4 == 0
        thetas = f.witnesses if due and most > 1 and self.n_episodes is None else []
        self.witnesses = [self.policy.copy() for _ in thetas]
        for witness, theta in zip(self.witnesses, thetas):
            witness.theta = theta

    def after_moving(self, move: Array) -> None:
        """Take note of an update's change to ``theta``."""

    def mostly_fails(self) -> bool:
        """Where steps cost and every policy fails, the search would learn to fail at once."""
        experience = self.experience
        return not self.published and experience.typical_length < 0.9 * experience.horizon

    def widest(self, f: Objective) -> float:
        """The largest radius."""
        return max(2.0, self.first_radius)

    def most_episodes(self) -> int:
        """That noise may call for, for each policy."""
        return self.affordable(200, 1, 256)

    @abstractmethod
    def update(self, policy: Policy, f: Objective) -> Diagnostics | None:
        """Change ``policy.theta``, from the returns that ``f`` gives."""

    def whiten(self, policy: Policy, f: Objective) -> None:
        policy.follow_moments(*f.moments(), rate=0.2)

    def scenarios(self) -> Array:
        return draw_seeds(self.rng, self.episodes_each() * self.experience.n_tasks)

    def episodes_each(self) -> int:
        # Judged on a few states, a wild policy often wins, and the search would widen for ever.
        contexts = (
            self.affordable(600, 1, 8) if self.experience.has_context and not self.published else 1
        )
        return self.n_episodes or max(-(-32 // (self.longest or 32)), contexts, round(self.effort))

    def widening(self, f: Objective) -> float:
        """The factor for the radius: a success rule, as in evolution strategies."""
        return 1.0 if np.isnan(f.success_rate) else float(np.exp(f.success_rate - 0.25))

    def normal(self, n_rows: int) -> Array:
        self.check_population(n_rows)
        return self.rng.standard_normal((n_rows, self.policy.weights.size))

    def check_population(self, n_rows: int) -> None:
        advice = "Use fewer features, or a method with a smaller population, such as ARS."
        n_lanes = 2 * n_rows * self.episodes_each()
        check_matrix("the population", n_lanes, self.policy.weights.size, advice)


class RadiusSearch(PolicySearch):
    """Base of the methods that see only the returns of deterministic policies.

    Parameters
    ----------
    radius : float or "auto"
        The initial size of the random perturbations of the policy's weights. The weights act on
        whitened (standardised) features, and an output of 1 corresponds to half the action range,
        so the radius does not depend on the units of the task. ``"auto"`` is 0.5, or less if the
        actions of ``initial_policy`` vary little. CMAES, and methods that estimate a gradient,
        start with a smaller radius when :ref:`rewards are dense <dense-rewards>`.
    n_episodes : int or None
        The number of episodes on which each candidate policy is evaluated, per environment. By
        default it is chosen automatically: more episodes are used when they are very short, when
        the returns are noisy, or when a set point changes between episodes.
    gamma : float
        The discount factor of the returns by which candidate policies are compared.
    """

    total_steps: Steps = 1_000_000
    radius: AutoPositive = "auto"
    n_episodes: OptionalCount = None
    gamma: Fraction = 1.0


class AdaptiveRadiusSearch(RadiusSearch):
    """Base of the methods whose own update rule does not set the radius.

    Parameters
    ----------
    adapt_radius : bool or "auto"
        Whether to adapt the radius during the fit. It grows while the perturbed policies do at
        least as well as the current one, and shrinks when nearly all of them do worse. ``"auto"``
        means True, unless ``published=True``.
    """

    adapt_radius: AutoFlag = "auto"


class ParameterSpaceSearch(AdaptiveRadiusSearch):
    """Base of the methods that use the values of the returns, and not only their order.

    Parameters
    ----------
    use_ranks : bool or "auto"
        Whether to replace the returns of the candidate policies by their ranks, so that one extreme
        return, as from an unstable policy, cannot dominate the update. ``"auto"`` means True,
        unless ``published=True``.
    """

    use_ranks: AutoFlag = "auto"
