from typing import Annotated

import numpy as np

from .._base import LocalLearner, Objective, ParameterLearner, RadiusSearch
from .._maths.evolution import Evolution
from .._parameters import COUNT, Positive, Rule
from .._policies import Policy
from .._training import Parameter, State

_MOST_FULL = 200  # weights with a full covariance


def first_evolution(learner: ParameterLearner) -> Evolution:
    n = learner.policy.weights.size
    return Evolution(np.eye(n) if n <= _MOST_FULL else np.ones(n))


def default_population(learner: LocalLearner) -> int:
    usual = 4 + int(3 * np.log(learner.policy.weights.size))
    return learner.affordable(60, min(6, usual), usual) if learner.is_guided else usual


class CMAESLearner(LocalLearner):
    decorrelates_signals = decorrelates_a_basis = False  # its own covariance learns that
    use_ranks, adapt_radius = True, False
    population_size = Parameter(auto=default_population)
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

    Each generation samples weights from a Gaussian, and moves its mean towards the better half of
    the samples. The covariance and the overall size of the Gaussian are learned from the successful
    steps. The method suits policies with tens of weights, sparse rewards, and returns that are not
    smooth in the weights.

    Parameters
    ----------
    step_size : float
        The learning rate of the mean: the fraction of the distance that it moves towards the best
        policies.
    population_size : int or None
        The number of policies per generation. By default it is ``4 + 3 ln n`` for ``n`` weights,
        or as few as 6 if rewards are dense and the budget is too small for 60 generations. When the
        search has converged, it restarts with twice the population.

    Notes
    -----
    ``published=True`` turns off the :doc:`additions shared by the estimators </algorithms/index>`,
    and also the following:

    - Sampling in mirrored pairs, in which each perturbation is also used with the opposite sign.

    Even with ``published=True``, the radius grows when all returns are equal, and the standard
    deviation of each weight has an upper limit. With more than 200 weights the covariance is
    diagonal (Ros and Hansen, 2008). The constants are those of Hansen's CMA-ES tutorial, with
    negative recombination weights for the worse half of the population.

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
