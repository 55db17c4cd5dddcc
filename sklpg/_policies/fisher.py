"""The Fisher matrix of a policy, averaged over a batch of states."""

import numpy as np

from .._maths import conjugate_gradients, damped_solver
from .._utils import Array
from .distribution import Distribution

# Past these sizes a block costs more to build than the products that it would save.
_GAUSSIAN_BLOCK = 512
_SOFTMAX_BLOCK = 96


class Fisher:
    """``F + damping * I``, which is block diagonal.

    Each Gaussian output has the block ``mean(phi phi') / std**2``, each log deviation has 2, and
    each category has ``mean(kron(diag(p) - p p', phi phi'))``.
    """

    def __init__(self, pi: Distribution, damping: float) -> None:
        self.pi, self.damping = pi, damping
        n, d = pi.phi.shape
        widest = max((group.stop - group.start for group in pi.actions.groups), default=0)
        self.blocks: list[tuple[slice, Array]] | None = None
        if d <= _GAUSSIAN_BLOCK and widest * d <= _SOFTMAX_BLOCK:
            self.blocks = [
                (slice(g.start * d, g.stop * d), _softmax_block(pi.probabilities[:, g], pi.phi))
                for g in pi.actions.groups
            ]
            self.gram = pi.phi.T @ pi.phi / n if pi.actions.n_numeric else np.zeros((d, d))

    def dot(self, vector: Array) -> Array:
        pi, numeric = self.pi, self.pi.actions.numeric
        weights, log_std = pi.split(vector)
        if self.blocks is None:
            change = weights.dot(pi.phi.T).T
            for group in pi.actions.groups:
                p, y = pi.probabilities[:, group], change[:, group]
                change[:, group] = p * (y - (p * y).sum(axis=1, keepdims=True))
            change[:, numeric] /= pi.std**2
            return pi.pull_back(change / len(pi), 2 * log_std) + self.damping * vector
        product = 2 * vector
        pi.split(product)[0][numeric] = weights[numeric].dot(self.gram) / pi.std[:, None] ** 2
        for rows, block in self.blocks:
            product[rows] = block.dot(vector[rows])
        return product + self.damping * vector

    def solve(self, gradient: Array) -> Array:
        """The natural gradient: exact for small blocks, by conjugate gradients for large ones."""
        if self.blocks is None:
            return conjugate_gradients(self.dot, gradient, 20)
        pi = self.pi
        direction = gradient / (2 + self.damping)
        source, target = pi.split(gradient)[0], pi.split(direction)[0]
        for row, std in zip(np.arange(pi.actions.size)[pi.actions.numeric], pi.std):
            target[row] = damped_solver(self.gram / std**2, self.damping)(source[row])
        for rows, block in self.blocks:
            direction[rows] = damped_solver(block, self.damping)(gradient[rows])
        return direction


def _softmax_block(p: Array, phi: Array) -> Array:
    (n, d), k = phi.shape, p.shape[1]
    weighted = (p.T[:, None, :] * phi.T).reshape(k * d, n)
    block = -weighted @ weighted.T
    for start in range(0, k * d, d):
        rows = slice(start, start + d)
        block[rows, rows] += weighted[rows] @ phi
    return block / n
