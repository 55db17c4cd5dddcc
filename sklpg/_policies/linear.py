"""A linear policy as a plain value, which is what searches on a model pass around."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._utils import Array
from .actors import Actor, LinearActor
from .memory import ChainedActor, Memory, Terms
from .policy import Policy


@dataclass(frozen=True)
class LinearPolicy:
    """``outputs = coef @ terms + intercept``, in the units of the spaces, which hold the bounds."""

    terms: Terms
    coef: Array
    intercept: Array

    @classmethod
    def of(cls, policy: Any) -> "LinearPolicy | None":
        """Return the value of an estimator's policy, unless it has features or a law of its own."""
        if type(policy) is not Policy or policy.features is not None or policy.masked:
            return None
        terms = policy.terms or Terms(Memory(), policy.source, policy.actions)
        return cls(terms, *policy.unwhitened(policy.weights))

    def actor(self) -> Actor:
        linear = LinearActor(self.terms.actions, None, self.coef.T, self.intercept)
        return ChainedActor(
            linear, None, self.terms if self.terms.size > self.terms.source.size else None
        )

    def in_terms(self, terms: Terms) -> "LinearPolicy":
        """Return it with another memory. It loses the gains of the terms which that one lacks.

        The sum of an error keeps its gain even if the error's constant set point has changed.
        """
        own = dict(zip(_roles(self.terms), self.coef.T))
        coef = np.column_stack([own.get(role, 0 * self.intercept) for role in _roles(terms)])
        return LinearPolicy(terms, coef, self.intercept)


def _roles(terms: Terms) -> list[str]:
    roles, d = terms.roles, terms.source.size
    for i, signal in enumerate(terms.summed.tolist(), terms.sums.start):
        if signal >= d:
            roles[i] = f"sum of the error {terms.signals.pairs[signal - d][:2]}"
    return roles
