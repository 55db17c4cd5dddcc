"""Three ways to fit a linear value function."""

from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from .._experience import Batch
from .._maths import ridge_solver, single_precision_dot, successors
from .._maths.temporal import Trace, lockstep, lstd, lstd_solve, lstd_sums, step_size_for
from .._parameters import Count, NonNegative, Positive
from .._spaces import Observations
from .._utils import Array
from ._base import Critic, advantages
from ._values import ValueFunction


class RidgeCritic(Critic):
    """Estimate state values by repeated ridge regression on lambda-returns.

    This is the default critic. It is the fastest, and the only one that copes with an unstable
    plant. When it is part of an estimator, its lambda is the estimator's ``gae_lambda``.

    Parameters
    ----------
    alpha : float
        The ridge penalty, which applies to the change of the weights and not to their size. It
        smooths the values from batch to batch, and does not bias what they converge to.
    n_refits : int
        The number of regressions per batch. Each one recomputes the targets from the latest values,
        which propagates rewards further back in time.

    Examples
    --------
    >>> from sklpg import NPG
    >>> from sklpg.critics import RidgeCritic
    >>> policy = NPG(target_return=475, random_state=0).fit("CartPole-v1")
    >>> critic = RidgeCritic(gamma=0.9, total_steps=20_000, random_state=0)
    >>> round(critic.fit("CartPole-v1", policy).predict([0] * 4))
    10
    """

    alpha: NonNegative = 0.03
    n_refits: Count = 10

    _own_fit_only = "gamma", "total_steps", "trace_decay"

    def _start(self, observations: Observations) -> None:
        super()._start(observations)
        self._reward_range = 0.0, 0.0

    def _learn(self, batch: Batch, gamma: float, gae_lambda: float) -> Array:
        return self._regress(batch, gamma, gae_lambda, np.empty((len(batch), 0)))[0]

    def _regress(
        self, batch: Batch, gamma: float, gae_lambda: float, extra: Array
    ) -> tuple[Array, Array]:
        """The targets minus their fit, and the weights of ``extra`` features of the actions."""
        chi, n = self._features(batch), len(batch)
        x = np.hstack([chi[:n], extra], dtype=np.float32) if extra.size else chi[:n]
        solve = ridge_solver(x, self.alpha)
        weights = np.append(self._function.weights, np.zeros(extra.shape[1]))
        values = single_precision_dot(chi, self._function.weights)
        fitted = values[:n]

        # An unstable plant has no finite value, and bootstrapping would chase it. So values stay
        # within what the rewards allow, and within the range of their own targets.
        low, high = self._reward_range
        self._reward_range = (
            min(low, float(batch.rewards.min())),
            max(high, float(batch.rewards.max())),
        )
        low, high = np.array(self._reward_range) / max(1 - gamma, 1e-9)
        targets = np.empty(0)
        for _ in range(self.n_refits):
            values = np.minimum(np.maximum(values, low), high)
            earlier, targets = targets, values[:n] + advantages(batch, values, gamma, gae_lambda)
            if np.array_equal(earlier, targets):  # more would only fit the advantages away
                break
            weights = weights + solve(targets - fitted)
            values = single_precision_dot(chi, weights[: chi.shape[1]])
            fitted = values[:n] + extra @ weights[chi.shape[1] :]
            values = np.minimum(np.maximum(values, targets.min()), targets.max())
        self._move_towards(weights[: chi.shape[1]])
        return targets - fitted, weights[chi.shape[1] :]


class LSTDCritic(Critic):
    """Least-squares temporal differences, LSTD(lambda) (Bradtke and Barto, 1996; Boyan, 1999).

    It solves directly for the fixed point of TD(lambda), so it needs no step size. ``fit`` solves
    once, on all steps. As part of an estimator, it solves on each batch.

    Parameters
    ----------
    alpha : float
        Added to the matrix's diagonal, as a pull towards the previous weights.
    """

    alpha: NonNegative = 0.01

    def _evaluate(self, batches: Iterator[Batch]) -> None:
        # One batch's matrix is often near singular, so all add up to one system, on one basis.
        first = list(islice(batches, 5))
        if not first:
            return
        basis = self._basis_around(np.vstack([batch.all_obs for batch in first]))
        self._function = function = ValueFunction(basis)
        matrix, vector, n = np.zeros((1, 1)), np.zeros(1), 0
        for batch in chain(first, batches):
            chi = basis(batch.all_obs).astype(float)
            x, following = chi[: len(batch)], successors(chi, batch.terminated, batch.ends)
            a, b = lstd_sums(x, following, batch.rewards, batch.ends, self.gamma, self.trace_decay)
            matrix, vector, n = matrix + a, vector + b, n + len(batch)
            residual = vector - matrix @ function.weights
            function.weights += lstd_solve(matrix / n, residual / n, self.alpha)

    def _learn(self, batch: Batch, gamma: float, gae_lambda: float) -> Array:
        chi, old = self._features(batch).astype(float), self._function.weights
        following = successors(chi, batch.terminated, batch.ends)
        errors = advantages(batch, chi @ old, gamma, 0.0)
        change = lstd(
            chi[: len(batch)], following, errors, batch.ends, gamma, self.trace_decay, self.alpha
        )
        self._function.weights = old + change
        return advantages(batch, chi @ self._function.weights, gamma, gae_lambda)


class TDCritic(Critic):
    """Temporal differences with eligibility traces, TD(lambda) (Sutton, 1988).

    It updates the weights a little after every time step, processing the episodes of a batch in
    parallel.

    Parameters
    ----------
    step_size : float
        The learning rate, which is divided by the mean squared norm of the features.
    """

    step_size: Positive = 0.1

    def _learn(self, batch: Batch, gamma: float, gae_lambda: float) -> Array:
        chi = self._features(batch).astype(float)
        start = self._function.weights
        iterates = list(td_lambda(chi, batch, start, gamma, self.trace_decay, self.step_size))
        # The last iterate alone would lean towards the ends of episodes, where all lanes stop.
        self._move_towards(np.mean(iterates[len(iterates) // 4 :], axis=0))
        return advantages(batch, chi @ self._function.weights, gamma, gae_lambda)


def regress_with(critic: RidgeCritic, batch: Batch, gamma: float, extra: Array) -> Array:
    """Fit one-step targets with ``extra`` features of the actions, and give their weights."""
    return critic._regress(batch, gamma, 0.0, extra)[1]


def td_lambda(
    chi: Array, batch: Batch, v: Array, gamma: float, decay: float, step_size: float
) -> Iterator[Array]:
    """The weights after each step."""
    following, trace = successors(chi, batch.terminated, batch.ends), Trace()
    mean_square = float(np.vdot(chi, chi)) / len(chi)
    for rows, place in lockstep(batch.starts, len(batch)):
        x = chi[rows]
        errors = batch.rewards[rows] + (gamma * following[rows] - x) @ v
        z = trace.add(x, gamma * decay, place)
        v = v + step_size_for(x, step_size, mean_square) * (errors @ z)
        yield v
