import contextlib
from typing import Annotated, Any

import numpy as np
from scipy.optimize import minimize

from .._base import WITH_FEW_RBFS, AdaptiveRadiusSearch, LocalLearner, Objective
from .._experience import OutOfBudget
from .._parameters import AutoCount, OptionalCount, Positive, Rule
from .._policies import Policy
from .._training import Parameter, State, TaskTags
from .._utils import Array, warn

_WITHOUT_GRADIENTS = "nelder-mead", "powell", "cobyla", "cobyqa"
_METHODS = *_WITHOUT_GRADIENTS, "cg", "bfgs", "l-bfgs-b", "tnc", "slsqp"
_OPTIMIZER = Rule(
    f'"auto", a function, or a method of scipy.optimize.minimize: {", ".join(_METHODS)}',
    lambda x: callable(x) or (isinstance(x, str) and x.lower() in ("auto", *_METHODS)),
)
_N_SCENARIOS, _POOL = 16, 64  # in an update at most, and to draw them from for a gradient
_DIFFERENCE = 1e-2  # SciPy's own 1e-8 is lost when actions are rounded to float32


class _RoundOver(Exception):
    pass


class _Round:
    """The returns on some axes through the current weights, and all the points tried so far."""

    def __init__(self, f: Objective, theta: Array, axes: Array, most: float) -> None:
        self.f, self.theta, self.axes, self.most = f, theta, axes, most
        self.points, self.returns = list[Array](), list[float]()

    def returns_at(self, points: Array) -> Array:
        if len(self.points) > self.most:
            raise _RoundOver
        returns = self.f.returns(self.theta + points @ self.axes)
        self.points.extend(np.array(points))
        self.returns.extend(returns)
        return returns

    def loss(self, x: Array) -> float:
        return -float(self.returns_at(x[None])[0] if np.any(x) else self.returns[0])


class PEGASUSLearner(LocalLearner):
    tags, use_ranks = TaskTags(needs_seeds=True, functions=True), False
    optimizer, max_evaluations = Parameter(), Parameter()
    n_episodes = Parameter(auto=lambda self: None)
    scenario_seed = State(lambda self: int(self.rng.integers(2**30)))

    @property
    def follows_the_gradient(self) -> bool:
        return self.optimizer == "auto" and (self.is_guided or self.has_a_basis)

    def scenarios(self) -> Array:
        n_tasks = self.experience.n_tasks
        if self.n_episodes:
            chosen = np.arange(self.n_episodes)
        elif self.follows_the_gradient:  # early gradients are plain to see in any one scenario
            n_chosen = max(1 + int(self.episodes_so_far() / 600), self.fewest_episodes())
            chosen = self.rng.permutation(_POOL)[: min(n_chosen, _N_SCENARIOS)]
        else:
            chosen = np.arange(self.affordable(500, 2, _N_SCENARIOS))
        return self.scenario_seed + (n_tasks * chosen[:, None] + np.arange(n_tasks)).ravel()

    def size_effort(self, f: Objective) -> None:
        """The scenarios are fixed, whatever the noise."""

    def update(self, policy: Policy, f: Objective) -> dict[str, float]:
        theta, size = policy.theta, policy.weights.size
        # Where the rewards guide it, it takes many cheap steps, which must shrink to settle.
        is_quick = self.follows_the_gradient and self.is_guided
        n = size if self.published else min(size, 8 if is_quick else 16)
        most = self.max_evaluations or (np.inf if self.published else 5 * (n + 1))
        if not self.training.n_iter and not f.repeats(theta + self.radius * self.normal(1)):
            warn(
                "PEGASUS needs scenarios that repeat exactly, but the same seeds and actions gave "
                "different episodes. Make the environment's reset(seed=...) seed all randomness "
                "and clear all state, or use ARS, which does not need this."
            )
        axes = np.linalg.qr(self.orthogonal(n).T)[0].T
        step_size = self.decayed(self.step_size) if is_quick else self.step_size
        tried = _Round(f, theta, step_size * self.radius * size**0.5 * axes, most)
        best = _ascend(tried, n) if self.follows_the_gradient else self.minimize(tried, n)
        policy.theta = theta + best @ tried.axes
        travel = 1.0 if self.follows_the_gradient else float(np.clip(np.linalg.norm(best), 0.5, 2))
        self.travel = travel if np.ptp(tried.returns) else 2.0
        if not self.follows_the_gradient:
            with contextlib.suppress(OutOfBudget):
                f.returns(policy.theta[None])  # whitening follows the latest states
        return {"scenario_return": max(tried.returns)}

    def widening(self, f: Objective) -> float:
        return self.travel

    def minimize(self, tried: _Round, n: int) -> Array:
        start = np.zeros(n)
        tried.returns_at(start[None])
        with contextlib.suppress(_RoundOver, OutOfBudget):  # the best point so far still counts
            if callable(self.optimizer):
                self.optimizer(tried.loss, start)
            elif (method := self.optimizer.lower()) in ("auto", "nelder-mead"):
                simplex = np.vstack([start, np.eye(n)])  # its own first simplex is tiny
                options = {"initial_simplex": simplex, "fatol": 0, "xatol": np.inf}
                minimize(tried.loss, start, method="Nelder-Mead", options=options)
            else:
                options = {} if method in _WITHOUT_GRADIENTS else {"eps": _DIFFERENCE}
                minimize(tried.loss, start, method=method, options=options)
        return tried.points[int(np.argmax(tried.returns))]


def _ascend(tried: _Round, n: int) -> Array:
    """The best point along a gradient from central differences.

    A probe for those differences is never taken: on few scenarios, it mostly wins by luck.
    """
    plus, minus = tried.returns_at(0.6 * np.vstack([np.eye(n), -np.eye(n)])).reshape(2, n)
    if length := np.linalg.norm(plus - minus):
        line = np.outer([0.25, 0.6, 1.5], (plus - minus) / length)
        with contextlib.suppress(_RoundOver, OutOfBudget):
            return line[np.argmax(tried.returns_at(line))]
    return np.zeros(n)


class PEGASUS(AdaptiveRadiusSearch):
    """Policy search on fixed scenarios (Ng and Jordan, 2000).

    A scenario is an episode whose random numbers are fixed, by its reset seed or by the noise that
    is given to a simulator. On fixed scenarios the mean return is a deterministic function of the
    weights, which an ordinary optimiser can maximise. Each update restarts the optimiser from the
    best weights so far, along up to 16 new random directions, which helps it to leave plateaus. A
    warning is given if the environment does not repeat its episodes for the same seeds.

    Parameters
    ----------
    step_size : float
        The size of the optimiser's first steps, as a multiple of ``radius``.
    n_episodes : int or "auto"
        The number of scenarios per environment. With few, the policy may overfit them. ``"auto"``
        is 16, or fewer on a :ref:`small budget <budgets>`. Gradient ascent then draws those of
        each update from 64 fixed ones, and takes more of them as the fit goes on.
    optimizer : str or callable
        The name of a method of `scipy.optimize.minimize`, or a function ``optimizer(fun, x0)``. The
        argument of ``fun`` is scaled so that a step of 1 is a sensible size. Gradient-based methods
        need smooth dynamics, rewards and actions. ``"auto"`` is gradient ascent with a line search
        when :ref:`rewards are dense <dense-rewards>` or the features are decorrelated RBFs or
        cosines, and otherwise ``"Nelder-Mead"``.
    max_evaluations : int or None
        The number of policies that the optimiser may evaluate before it is restarted. By default it
        is five for each search direction, plus five.

    Notes
    -----
    ``published=True`` turns off the :doc:`additions shared by the estimators </algorithms/index>`,
    and also the following:

    - The limit of 16 search directions, and the subsets of scenarios.
    - Restarting the optimiser before it has finished, unless ``max_evaluations`` is set.
    - Doubling the radius where all returns tie and, except in gradient ascent, adapting it to the
      distance that the weights have moved. ``adapt_radius=False`` turns off only this.

    The paper does not prescribe an optimiser.

    References
    ----------
    - Ng and Jordan (2000). PEGASUS: a policy search method for large MDPs and POMDPs. UAI.

    Examples
    --------
    >>> from sklpg import PEGASUS
    >>> from sklpg.simulators import LQR
    >>> plant = LQR([[1.0]], [[1.0]], max_action=3)
    >>> PEGASUS(total_steps=200_000, random_state=0).fit(plant).coef_.round(2)
    array([[-0.62]])
    """

    step_size: Positive = 1.0
    n_episodes: AutoCount = "auto"
    optimizer: Annotated[Any, _OPTIMIZER] = "auto"
    max_evaluations: OptionalCount = None

    _named_parts = WITH_FEW_RBFS
    _learner = PEGASUSLearner
