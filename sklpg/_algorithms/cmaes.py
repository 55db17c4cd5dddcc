from typing import Annotated

import numpy as np

from .._base import Objective, ParameterLearner, RadiusSearch
from .._maths.evolution import Evolution
from .._parameters import COUNT, Positive, Rule
from .._policies import Policy
from .._training import Parameter, State

_MOST_FULL = 200  # weights with a full covariance


def first_evolution(learner: ParameterLearner) -> Evolution:
    n = learner.policy.weights.size
    return Evolution(np.eye(n) if n <= _MOST_FULL else np.ones(n))


class CMAESLearner(ParameterLearner):
    use_ranks, adapt_radius = True, False
    population_size = Parameter(auto=lambda self: 4 + int(3 * np.log(self.policy.weights.size)))
    evolution, restarts = State(first_evolution), State(0)

    def size_effort(self, f: Objective) -> None:
        """The evolution paths average over generations, which is cheaper than more episodes."""

    def update(self, policy: Policy, f: Objective) -> None:
        z = self.normal(self.population_size * 2**self.restarts)
        if not self.published:
            z[1::2] = -z[:-1:2]
        steps = self.evolution.power(0.5, z)
        ranks = f(policy.theta + self.radius * steps)
        growth = 1.4  # on a plateau
        if np.ptp(ranks):
            step, growth = self.evolution.adapt(steps[np.argsort(-ranks, kind="stable")])
            policy.theta += self.step_size * self.radius * step
        longest = self.evolution.covariance.max() ** 0.5
        self.radius = min(growth * self.radius, max(4.0, self.first_radius) / longest)
        if self.radius * longest < 1e-4 * self.first_radius:
            self.evolution, self.radius = first_evolution(self), self.first_radius
            self.restarts += 1


class CMAES(RadiusSearch):
    """Covariance matrix adaptation evolution strategy (Hansen and Ostermeier, 2001).

    Samples weights from a Gaussian, moves its mean to the better half, and learns its shape and its
    size from the steps that paid. It suits tens of weights, sparse rewards and rough returns.

    Parameters
    ----------
    step_size : float
        The share of the way that the mean moves towards the best policies.
    population_size : int or None
        Policies per generation. By default ``4 + 3 ln n`` for ``n`` weights. It doubles at each
        restart, which comes once the search has narrowed to a ten-thousandth.

    Notes
    -----
    ``published=True`` removes the :doc:`shared additions </algorithms/index>`, and:

    - The sampling in mirrored pairs.

    Even then, the radius grows where all returns are equal, and no weight's deviation passes 4 or
    the first radius. Past 200 weights the covariance is diagonal (Ros and Hansen, 2008). The
    constants are the tutorial's, with negative weights for the worse half.

    References
    ----------
    - Hansen and Ostermeier (2001). Completely derandomized self-adaptation in evolution strategies.
    - Hansen (2016). The CMA evolution strategy: a tutorial. arXiv:1604.00772.
    - Ros and Hansen (2008). A simple modification in CMA-ES achieving linear time and space
      complexity.

    Examples
    --------
    >>> from sklpg import CMAES
    >>> CMAES(target_return=475, random_state=0).fit("CartPole-v1").score("CartPole-v1") >= 475
    True
    """

    step_size: Positive = 1.0
    population_size: Annotated[
        int | None, Rule("an integer of 3 or more", lambda x: COUNT.accepts(x) and x >= 3).or_none()
    ] = None

    _learner = CMAESLearner
