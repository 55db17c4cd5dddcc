import numpy as np

from .._base import Objective, ParameterLearner, ParameterSpaceSearch
from .._maths.surrogate import Surrogate
from .._parameters import Positive, Steps
from .._policies import Policy
from .._training import Diagnostics, Parameter, State
from .._utils import Array

_MOST_POINTS = 100  # the nearest to the best, since a process takes time in the cube of them
_N_POLICIES = 200  # that a large budget is shared among
_SUCCESS_RATE = 0.15  # at which the trust region keeps its size
_RADII = np.array([0.01, 4])  # its range, in first radii
_CAUTION = 0.25  # the share of the first radius that it begins with under a cost limit


class BayesianLearner(ParameterLearner):
    keeps_the_best, takes_a_price = True, False
    cost_limit = Parameter()
    radius = State(lambda self: self.first_radius * (1 if self.cost_limit is None else _CAUTION))
    scenario_seed = State(lambda self: int(self.rng.integers(2**30)))
    tried = State()  # a row for each policy: its weights, its return and its cost
    judged_by = State()  # the settings on which those rows rest
    scales = State()  # of the processes
    latest: Surrogate | None = None  # which follows from those two

    def explore_again(self) -> None:
        super().explore_again()
        self.tried = self.scales = None

    def iterate(self) -> Diagnostics:
        if self.judged_by != (settings := [self.cost_limit is None, self.gamma]):  # in a warm start
            self.judged_by, self.tried = settings, None
        f = Objective(self.policy, self.experience, self.scenarios(), self.gamma)
        self.update(self.policy, f)
        self.longest = max(self.longest, f.longest)
        return {"radius": self.radius}

    def update(self, policy: Policy, f: Objective) -> None:
        if self.tried is None:
            self.tried = self.row_for(policy.theta, f)
            return
        surrogate = self.latest or self.surrogate()
        candidates = policy.rows_within_bounds(surrogate.candidates(self.radius, self.rng))
        row = self.row_for(surrogate.most_promising(candidates), f)
        nearest = np.argsort(np.abs(self.tried[:, :-2] - policy.theta).sum(axis=1), kind="stable")
        self.tried = np.vstack([self.tried[np.sort(nearest[: _MOST_POINTS - 1])], row])
        self.latest = self.surrogate(self.is_time_to_refit())
        best = self.latest.best
        policy.theta = self.tried[best, :-2]
        if self.adapt_radius:  # a tie is a plateau to cross
            is_success = np.array_equal(row[0, -2:], self.tried[best, -2:])
            growth = np.exp(self.step_size * (is_success - _SUCCESS_RATE) / (1 - _SUCCESS_RATE))
            self.radius = float(np.clip(self.radius * growth, *self.first_radius * _RADII))

    def row_for(self, theta: Array, f: Objective) -> Array:
        returns = f.returns(theta[None])
        return np.column_stack([theta[None], returns, f.costs])

    def surrogate(self, refits: bool = False) -> Surrogate:
        points, (returns, costs) = self.tried[:, :-2], self.tried[:, -2:].T
        settings = self.first_radius, None if refits else self.scales, self.use_ranks
        surrogate = Surrogate(points, returns, costs, self.cost_limit, *settings)
        self.scales = surrogate.scales
        return surrogate

    def is_time_to_refit(self) -> bool:
        """The length scales, whenever there are a quarter more policies."""
        before, now = np.log(self.training.n_iter + np.arange(1, 3)) // np.log(1.25)
        return bool(now > before)

    def scenarios(self) -> Array:
        """The first of one sequence for all policies, so that luck cancels."""
        length = self.longest or max(int(self.experience.typical_length), 1)
        enough = max(-(-32 // length), self.affordable(_N_POLICIES, 1, 256))
        n_episodes = self.n_episodes or (1 if self.published else enough)
        self.check_population(_MOST_POINTS)
        return self.scenario_seed + np.arange(n_episodes * self.experience.n_tasks)

    def unused(self) -> dict[str, str]:
        return {} if self.adapt_radius else {"step_size": "unless adapt_radius is True"}


class BayesianSearch(ParameterSpaceSearch):
    """Bayesian optimisation (Jones et al., 1998), for few parameters and few episodes.

    It fits a Gaussian process to the returns of the policies that it has tried. Each update tries
    the policy with the greatest expected improvement, within a trust region around the best policy
    so far. It works for up to about twenty parameters. A typical use is to tune the gains of your
    own control law, given as ``policy``, when each episode is a costly experiment.

    With a ``cost_limit``, a second Gaussian process models the costs. If the initial policy
    respects the limit, the search begins with small steps, and tries only policies that it predicts
    will respect it too. This lowers the risk of exceeding the limit, but is no guarantee.

    Parameters
    ----------
    step_size : float
        How quickly the trust region adapts. Each success multiplies its width by
        ``exp(step_size)``.
    radius : float or "auto"
        The initial half-width of the trust region, in the units of the weights. ``"auto"`` is 0.5,
        or less if the actions of ``initial_policy`` vary little. For a `FunctionPolicy`, 0.5
        corresponds to its ``scale``. With a ``cost_limit``, the search begins with a quarter of
        this radius.
    adapt_radius : bool or "auto"
        Whether to widen the trust region after a policy that is at least as good as the best, and
        to narrow it after a worse one. ``"auto"`` means True, unless ``published=True``.
    use_ranks : bool or "auto"
        Whether to fit the Gaussian process to the ranks of the returns, so that one extreme return,
        as from an unstable policy, cannot dominate it. ``"auto"`` means True, unless
        ``published=True``.
    n_episodes : int or None
        The number of episodes on which each policy is evaluated, per environment. All policies use
        the same sequence of seeds. By default, more than one is used if episodes are very short or
        the budget is large.

    Notes
    -----
    ``published=True`` turns off the :doc:`additions shared by the estimators </algorithms/index>`.
    Even then, the search stays in a box around the best policy, and the Gaussian processes are
    fitted only to the 100 policies nearest to it.

    References
    ----------
    - Jones, Schonlau and Welch (1998). Efficient global optimization of expensive black-box
      functions.
    - Sui, Gotovos, Burdick and Krause (2015). Safe exploration for optimization with Gaussian
      processes.
    - Eriksson et al. (2019). Scalable global optimization via local Bayesian optimization.

    Examples
    --------
    >>> from sklpg import BayesianSearch, FunctionPolicy
    >>> from sklpg.simulators import LQR
    >>> law = FunctionPolicy(lambda theta, obs: -theta * obs, [0.2], bounds=(0, 2))
    >>> plant = LQR([[1.0]], [[1.0]], max_episode_steps=40)
    >>> BayesianSearch(policy=law, total_steps=800, random_state=0).fit(plant).theta_.round(1)
    array([0.6])
    """

    step_size: Positive = 0.4
    total_steps: Steps = 300_000

    _learner = BayesianLearner
