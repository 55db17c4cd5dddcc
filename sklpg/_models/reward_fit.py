"""Fitting the errors and the prices of a `Reward`, once it is known what each error may read."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls

from .._maths import reciprocal
from .._utils import Array
from .reward import N_SHAPES, SIZE, SLOPE, SQUARE, costs_of_errors, shapes, slopes_of_costs

_LEAST_PROGRESS = 0.01  # of the loss, in an iteration
_COUPLING, _N_PROJECTIONS = 0.02, 60


@dataclass(frozen=True)
class Sample:
    """Whitened inputs with a constant last, the costs to explain, and each row's weight."""

    x: Array
    costs: Array
    shares: Array

    def take(self, rows: Array | slice) -> "Sample":
        return Sample(self.x[rows], self.costs[rows], self.shares[rows])


@dataclass(frozen=True)
class Fit:
    """Errors, ``x @ forms``, whose priced shapes and a ``constant`` explain the costs."""

    forms: Array
    allowed: Array  # for each error, the shapes that may have a price
    prices: Array
    constant: float
    loss: float

    @classmethod
    def of(cls, forms: Array, allowed: Array, sample: Sample, tried: Array | None = None) -> "Fit":
        """Find the prices, none below 0, so that each cost rises with the size of its error.

        It is quicker if only some of the allowed shapes are ``tried``.
        """
        shares, tried = sample.shares, allowed if tried is None else tried
        phi = np.vstack([shapes(forms.T @ sample.x.T, tried), sample.costs])
        middle = phi @ shares**2 / (shares @ shares)
        phi -= middle[:, None]
        phi *= shares
        gram, prices = phi @ phi.T, np.zeros(allowed.shape)
        if n := len(gram) - 1:
            factor = reciprocal(gram.diagonal()[:-1] ** 0.5)
            root = np.linalg.cholesky(gram[:-1, :-1] * np.outer(factor, factor) + 1e-10 * np.eye(n))
            target = np.linalg.solve(root, gram[:-1, -1] * factor)
            prices[tried] = nnls(root.T, target, maxiter=100 * n)[0] * factor
        weights = np.append(-prices[tried], 1)
        return cls(forms, allowed, prices, middle @ weights, np.mean((weights @ phi) ** 2))

    def __call__(self, x: Array) -> Array:
        return costs_of_errors(x @ self.forms, self.prices) + self.constant

    def loss_on(self, sample: Sample) -> float:
        return float(np.mean(((self(sample.x) - sample.costs) * sample.shares) ** 2))

    def with_forms(self, forms: Array, sample: Sample) -> "Fit":
        return Fit.of(forms, self.allowed, sample)

    def keeping(self, is_kept: Array) -> "Fit":
        """Return some of the errors, at the prices that they have."""
        parts = {name: getattr(self, name)[is_kept] for name in ("allowed", "prices")}
        return replace(self, forms=self.forms[:, is_kept], **parts)

    def joined_by(self, forms: Array, allowed: Array, sample: Sample) -> "Fit":
        """Add errors. The present ones keep their shapes, so call `with_forms` once it is chosen."""
        new = np.broadcast_to(allowed, (forms.shape[1], N_SHAPES))
        every, tried = (np.vstack([x, new]) for x in (self.allowed, self.prices > 0))
        return Fit.of(np.hstack([self.forms, forms]), every, sample, tried)

    def with_slopes(self, sample: Sample) -> "Fit":
        """Let each error cost more on one side than on the other, or only on one."""
        forms = self.forms[:, self.allowed[:, SIZE]]
        sloped = self.joined_by(np.hstack([forms, -forms]), np.arange(N_SHAPES) == SLOPE, sample)
        return sloped.with_forms(sloped.forms, sample)

    def refined(self, is_free: Array, sample: Sample, n_iterations: int) -> "Fit":
        """Move the entries of the forms that are free, by Levenberg-Marquardt.

        SciPy's version takes several times as long, since it does not use the normal equations.
        """
        fit, damping, (j, i), shares = self, 1e-4, np.nonzero(is_free), sample.shares
        x, is_priced = sample.x.T[j] * shares, self.prices > 0
        for _ in range(n_iterations):
            errors = sample.x @ fit.forms
            by_forms = x * slopes_of_costs(errors, fit.prices).T[i]
            jacobian = np.vstack([by_forms, shapes(errors.T, is_priced) * shares, shares])
            gram, pull = jacobian @ jacobian.T, jacobian @ ((sample.costs - fit(sample.x)) * shares)
            sizes = np.diag(gram.diagonal() + 1e-9 * gram.trace() / len(gram))
            while damping < 1e2:
                forms = fit.forms.copy()
                forms[j, i] += np.linalg.solve(gram + damping * sizes, pull)[: len(j)]
                if (moved := Fit.of(forms, fit.allowed, sample, is_priced)).loss < fit.loss:
                    break
                damping *= 20
            else:
                break
            progress, fit, damping = 1 - moved.loss / fit.loss, moved, max(damping / 20, 1e-10)
            if progress < _LEAST_PROGRESS:
                break
        return fit if fit is self else fit.with_forms(fit.forms, sample)


def quadratic_fit(is_used: Array, sample: Sample) -> Fit:
    """Fit a convex quadratic function of some inputs, as the squares of its main axes.

    That is least squares over positive semi-definite matrices, solved by ADMM (Boyd et al., 2011).
    """
    x, shares = sample.x[:, is_used], sample.shares
    variances, axes = np.linalg.eigh((x.T * shares) @ x / shares.sum())
    axes = axes[:, variances > 1e-8] / variances[variances > 1e-8] ** 0.5
    white, (i, j) = axes.T @ x.T, np.triu_indices(axes.shape[1])
    lengths = np.where(i == j, 1, 2**0.5)  # so that a vector's length is that of its matrix
    phi = np.vstack([white[i] * white[j] * lengths[:, None], sample.costs])
    phi = (phi - (phi @ shares**2 / (shares @ shares))[:, None]) * shares
    gram, pull = (phi @ phi.T)[:-1, :-1], phi[:-1] @ phi[-1]
    damping = _COUPLING * gram.trace() / len(gram)
    inverse, matrix = np.linalg.inv(gram + damping * np.eye(len(gram))), np.zeros((len(white),) * 2)
    convex, gap = np.zeros((2, len(gram)))
    for _ in range(_N_PROJECTIONS):
        free = inverse @ (pull + damping * (convex - gap)) + gap
        matrix[j, i] = free / lengths
        values, vectors = np.linalg.eigh(matrix)
        convex = (vectors * values.clip(0) @ vectors.T)[i, j] * lengths
        gap = free - convex
    forms = np.zeros((len(is_used), np.sum(is_kept := values > 1e-6 * np.abs(values).max())))
    forms[is_used] = axes @ vectors[:, is_kept]
    return Fit.of(forms, np.tile(np.arange(N_SHAPES) == SQUARE, (is_kept.sum(), 1)), sample)
