"""A linear policy as a plain value, which is what searches on a model pass around."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._utils import Array
from .memory import Memory, Terms
from .policy import Policy
from .transforms import turning_of


@dataclass(frozen=True)
class LinearPolicy:
    """``outputs = intercept + (slopes @ terms + offsets) @ waves``, in the units of the spaces.

    The only wave is 1, unless the policy is ``turning`` with an observed angle, whose position and
    period that gives. The waves are then the angle's cosine and its sine.
    """

    terms: Terms
    slopes: Array  # of shape (outputs, waves, terms)
    offsets: Array  # of shape (outputs, waves)
    intercept: Array
    turning: tuple[int, float] | None = None

    @classmethod
    def of(cls, policy: Any) -> "LinearPolicy | None":
        """Return the value of an estimator's policy, unless it has other features or a law."""
        if type(policy) is not Policy or policy.masked or policy.passthrough:
            return None
        terms = policy.terms or Terms(Memory(), policy.source, policy.actions)
        coef, intercept = policy.unwhitened(policy.weights)
        if policy.features is None:
            return cls(terms, coef[:, None], np.zeros((len(coef), 1)), intercept)
        if (turning := turning_of(policy.features)) and turning[0] < terms.source.size:
            coef = coef.reshape(len(coef), 2, -1)
            return cls(terms, coef[..., :-1], coef[..., -1], intercept, turning)
        return None

    @property
    def weights(self) -> tuple[Array, Array]:
        """Return the ``coef_`` and ``intercept_`` of an estimator that acts as it does."""
        if not self.turning:
            return self.slopes[:, 0], self.intercept + self.offsets[:, 0]
        coef = np.concatenate([self.slopes, self.offsets[..., None]], axis=2)
        return coef.reshape(len(coef), -1), self.intercept

    def in_terms(self, terms: Terms) -> "LinearPolicy":
        """Return it with another memory. It loses the gains of the terms which that one lacks.

        The sum of an error keeps its gain even if the error's constant set point has changed.
        """
        own = dict(zip(_roles(self.terms), np.moveaxis(self.slopes, 2, 0)))
        slopes = np.stack([own.get(role, 0 * self.offsets) for role in _roles(terms)], axis=2)
        return replace(self, terms=terms, slopes=slopes)


def _roles(terms: Terms) -> list[str]:
    roles, d = terms.roles, terms.source.size
    for i, signal in enumerate(terms.summed.tolist(), terms.sums.start):
        if signal >= d:
            roles[i] = f"sum of the error {terms.signals.pairs[signal - d][:2]}"
    return roles
