"""Linear-quadratic regulators, whose best controller is known."""

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike
from scipy.linalg import solve_discrete_are

from .._utils import Array
from ._simulator import Simulator


class LQR(Simulator):
    """The plant ``x' = A x + B u + noise`` with the reward ``-(x' Q x + u' R u)``.

    Parameters
    ----------
    A : array-like of shape (n_states, n_states)
        The free dynamics.
    B : array-like of shape (n_states, n_actions)
        The effect of the actions.
    Q, R : array-like, default=None
        The costs of states and of actions. Identity matrices by default.
    initial_std : float or array-like of shape (n_states,), default=1.0
        The standard deviation of the first state.
    noise_std : float or array-like of shape (n_states,), default=0.0
        The standard deviation of the disturbance at each step.
    max_action : float or array-like of shape (n_actions,), default=inf
        The bound of the action space.
    max_episode_steps : int, default=50
        The time limit.

    Examples
    --------
    >>> from sklpg.simulators import LQR
    >>> LQR([[1.0]], [[1.0]]).optimal_gain(gamma=0.9).round(4)
    array([[-0.5884]])
    """

    def __init__(
        self,
        A: ArrayLike,
        B: ArrayLike,
        Q: ArrayLike | None = None,
        R: ArrayLike | None = None,
        *,
        initial_std: ArrayLike = 1.0,
        noise_std: ArrayLike = 0.0,
        max_action: ArrayLike = np.inf,
        max_episode_steps: int = 50,
    ) -> None:
        self.A, self.B = np.array(A, float, ndmin=2), np.array(B, float, ndmin=2)
        n, m = len(self.A), self.B.shape[1]
        self.Q = np.eye(n) if Q is None else np.array(Q, float, ndmin=2)
        self.R = np.eye(m) if R is None else np.array(R, float, ndmin=2)
        for name, shape in {"A": (n, n), "B": (n, m), "Q": (n, n), "R": (m, m)}.items():
            if getattr(self, name).shape != shape:
                raise ValueError(
                    f"{name} must have shape {shape}; got {getattr(self, name).shape}."
                )
        self.initial_std = np.full(n, initial_std, float)
        self.noise_std = np.full(n, noise_std, float)
        bound = np.full(m, max_action, float)
        super().__init__(
            Box(-np.inf, np.inf, (n,), np.float64),
            Box(-bound, bound, dtype=np.float64),
            initial=self._initial,
            step=self._step,
            n_step_noise=n if self.noise_std.any() else 0,
            max_episode_steps=max_episode_steps,
        )

    def _initial(self, noise: Array) -> Array:
        return noise * self.initial_std

    def _step(self, x: Array, u: Array, noise: Array) -> tuple[Array, Array, bool]:
        costs = np.einsum("ij,ij->i", x.dot(self.Q), x) + np.einsum("ij,ij->i", u.dot(self.R), u)
        x = x.dot(self.A.T) + u.dot(self.B.T)
        return x + noise * self.noise_std if self.n_step_noise else x, -costs, False

    def optimal_gain(self, gamma: float = 1.0) -> Array:
        """Solve the Riccati equation, for no time limit and no bound on the actions.

        Parameters
        ----------
        gamma : float, default=1.0
            The discount factor.

        Returns
        -------
        gain : ndarray of shape (n_actions, n_states)
            The best action is ``gain @ x``, so this compares with an estimator's ``coef_``.
        """
        A, B = gamma**0.5 * self.A, gamma**0.5 * self.B
        P = solve_discrete_are(A, B, self.Q, self.R)
        return -np.linalg.solve(self.R + B.T @ P @ B, B.T @ P @ A)

    def expected_return(self, gain: ArrayLike, intercept: ArrayLike = 0.0) -> float:
        """Compute the exact mean return of ``u = gain @ x + intercept``, with no clipping.

        Parameters
        ----------
        gain : array-like of shape (n_actions, n_states)
            The feedback matrix.
        intercept : float or array-like of shape (n_actions,), default=0.0
            The action at ``x = 0``.

        Returns
        -------
        mean_return : float
            Undiscounted, over ``max_episode_steps`` steps.
        """
        K, k = np.array(gain, float, ndmin=2), np.full(len(self.R), intercept, float)
        loop, state_cost = self.A + self.B @ K, self.Q + K.T @ self.R @ K
        mean, covariance, cost = np.zeros(len(loop)), np.diag(self.initial_std**2), 0.0
        for _ in range(self.max_episode_steps or 0):
            u = K @ mean + k
            cost += np.trace(state_cost @ covariance) + mean @ self.Q @ mean + u @ self.R @ u
            mean = self.A @ mean + self.B @ u
            covariance = loop @ covariance @ loop.T + np.diag(self.noise_std**2)
        return -float(cost)
