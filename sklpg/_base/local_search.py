"""Bases of the searches in parameter space that climb from the current policy."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .._maths.directions import orthogonal_normals, orthogonal_signs
from .._models.rewards import rewards_are_dense
from .._policies import Policy
from .._policies.correlation import MOST_DECORRELATED
from .._training import Parameter, State
from .._utils import Array
from ..features import RBFFeatures
from .estimator import NAMED_PARTS
from .objective import Objective
from .parameter_noise import ParameterLearner, default_radius
from .scales import ScaledLearner

# How far a perturbation moves an action, in half ranges, where the rewards guide the search.
_FIRST_REACH, _LARGEST_REACH = 0.1, 0.4
_MOST_ORTHOGONAL = 256  # weights; with more, independent directions are nearly orthogonal anyway
# What the names stand for in a method whose episodes grow quickly with the number of weights.
WITH_FEW_RBFS = NAMED_PARTS | {
    "features": NAMED_PARTS["features"] | {"rbf": partial(RBFFeatures, n_components=32)}
}


def local_radius(learner: "LocalLearner") -> float:
    usual = default_radius(learner)
    return min(usual, _FIRST_REACH / learner.n_moved() ** 0.5) if learner.is_guided else usual


class LocalLearner(ScaledLearner, ParameterLearner):
    """With dense rewards, it takes many small steps on decorrelated features.

    A wide search would drive such a plant to its limits, where all policies are equally bad. With
    sparse rewards, only a wide search with a large population finds anything.
    """

    decorrelates_a_basis = True
    first_radius = Parameter("radius", auto=local_radius, first_only=True)
    restraint, last_move = State(1.0), State(0.0)
    directions = State(np.empty((0, 0)))  # what is left of an orthogonal set

    @property
    def has_a_basis(self) -> bool:
        """Whether it searches on decorrelated RBF or Fourier features."""
        return bool(self.policy.correlation) and not self.policy.adapts

    def start(self) -> None:
        super().start()
        steps, policy = self.experience.surveyed, self.policy
        if steps is None or policy.adapts or not self.decorrelates_a_basis:
            return
        # Many decorrelated functions make rough policies, which seldom get as far as a rare reward.
        mostly_terminates = steps.terminated[steps.ends].mean() > 0.5
        is_small = len(policy.mean) <= MOST_DECORRELATED
        if is_small or mostly_terminates or rewards_are_dense(steps, policy.actions):
            policy.decorrelate_basis(steps.all_obs)

    def explore_again(self) -> None:
        super().explore_again()
        self.restraint = 1.0

    def decayed(self, step_size: float) -> float:
        return super().decayed(step_size) * self.restraint

    def after_moving(self, move: Array) -> None:
        """Steps that turn back on each other are too long (Kesten, 1958)."""
        if self.is_guided and move.any():
            move = move / np.linalg.norm(move)
            agreement = float(np.sum(move * self.last_move))
            growth = np.exp(0.7 * (agreement + 0.05))  # steps at right angles slowly regain length
            self.restraint = float(np.clip(self.restraint * growth, 0.05, 1))
            self.last_move = move

    def n_moved(self) -> float:
        """How many of an output's weights a perturbation moves, on average."""
        return self.policy.weights.shape[1]

    def widest(self, f: Objective) -> float:
        if f.success_rate == 1:  # all tie, so there is a plateau to cross
            return super().widest(f)
        if self.is_guided:
            return max(_LARGEST_REACH / self.n_moved() ** 0.5, self.first_radius)
        # Successes alone never narrow it where many weights do nothing, or actions are clipped.
        return super().decayed(super().widest(f))

    def episodes_each(self) -> int:
        return self.n_episodes or max(super().episodes_each(), self.fewest_episodes())

    def fewest_episodes(self) -> int:
        """One episode visits few basis functions, and its best policy may be poor elsewhere."""
        return self.affordable(1000, 1, 2) if self.has_a_basis and not self.published else 1

    def widening(self, f: Objective) -> float:
        return super().widening(f) ** (0.5 if self.is_guided else 1)  # there are more updates

    def most_episodes(self) -> int:
        most = super().most_episodes()
        return min(most, 1 + int(self.episodes_so_far() / 1000)) if self.is_guided else most

    def n_pairs(self, most: int) -> int:
        """Mirrored pairs per update. Early gradients are plain to see, and need few."""
        least = min(max(self.policy.weights.size // 4, 2), most)
        pairs = self.affordable(120, least, most)
        if not self.is_guided:
            return pairs
        return min(pairs, max(5, least, int(self.episodes_so_far() / 150)))

    def whiten(self, policy: Policy, f: Objective) -> None:
        if not self.is_guided:
            return super().whiten(policy, f)
        return policy.follow_moments(*f.moments(), np.clip(f.n_episodes / 60, 0.2, 0.3))

    def orthogonal(self, n_rows: int) -> Array:
        """Standard normal directions."""
        return self._next(n_rows, orthogonal_normals) if self._cycles() else self.normal(n_rows)

    def signs(self, n_rows: int) -> Array:
        """Directions in which every weight moves by 1 or -1."""
        if self._cycles():
            return self._next(n_rows, orthogonal_signs)
        self.check_population(n_rows)
        return self.rng.choice([-1.0, 1.0], (n_rows, self.policy.weights.size))

    def _cycles(self) -> bool:
        return not self.published and self.policy.weights.size <= _MOST_ORTHOGONAL

    def _next(self, n_rows: int, draw: Callable[[int, np.random.Generator], Array]) -> Array:
        self.check_population(n_rows)
        size = self.policy.weights.size
        sets = [self.directions.reshape(-1, size)]
        sets += [draw(size, self.rng) for _ in range(len(sets[0]), n_rows, size)]
        rows, self.directions = np.split(np.ascontiguousarray(np.vstack(sets)), [n_rows])
        return rows


class GradientLearner(LocalLearner):
    """Estimates a gradient from differences of returns."""

    gradient_size = State(0.0)
    gain, delay = State(0.0), State()

    def perturbation(self) -> float:
        """``c_k``."""
        return self.radius / (self.training.n_iter + 1) ** (0.101 * self.published)

    def ascend(self, gradient: Array) -> None:
        """Take a step of at most ``step_size`` radii in each weight, in any units of reward."""
        if size := float(np.abs(gradient).max()):
            unit = self._by_sequence(size) if self.published else self._by_recent_gradients(size)
            self.policy.theta += self.decayed(self.step_size) * self.radius * unit * gradient

    def _by_recent_gradients(self, size: float) -> float:
        # The memory keeps a small gradient a small step, and is short enough to forget an outlier.
        self.gradient_size = max(size, min(0.8 * self.gradient_size, 4 * size))
        return 1 / self.gradient_size

    def _by_sequence(self, size: float) -> float:
        """``a_k = a / (k + 1 + k_0)**0.602``, with ``a`` set by the first step (Spall, 1998)."""
        k = self.training.n_iter
        if not self.gain:
            self.delay = 0.1 * (k + 1) * self.total_steps / self.experience.budget.spent
            self.gain = (k + 1 + self.delay) ** 0.602 / size
        return min(self.gain / (k + 1 + self.delay) ** 0.602, 1 / size)
