"""Fitting the errors and the prices of a `Reward`, once it is known what each error may read."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import nnls

from .._maths import reciprocal
from .._utils import Array
from .reward import N_SHAPES, SIZE, SLOPE, costs_of_errors, shapes, slopes_of_costs

EXACT = 1e-7  # the loss that rounding leaves in a table of rewards
_LEAST_PROGRESS = 0.01  # of the loss, in an iteration


@dataclass(frozen=True)
class Sample:
    """Whitened inputs with a constant last, the costs to explain, and each row's weight.

    The weights make the loss of a constant 1.
    """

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

    def with_forms(self, forms: Array, sample: Sample) -> "Fit":
        return Fit.of(forms, self.allowed, sample)

    def keeping(self, is_kept: Any) -> "Fit":
        """Return some of the errors, at the prices that they have."""
        parts = {name: getattr(self, name)[is_kept] for name in ("allowed", "prices")}
        return replace(self, forms=self.forms[:, is_kept], **parts)

    def joined_by(self, forms: Array, allowed: Array, sample: Sample) -> "Fit":
        """Add errors. The present ones keep their shapes, until `with_forms` is called."""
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
