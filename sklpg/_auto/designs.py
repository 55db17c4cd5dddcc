"""Designing a linear controller on a compiled model: its terms, and then its gains."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from .._experience import Budget
from .._models.compiled import CompiledModel, Objective
from .._models.compiled_policy import CompiledPolicy
from .._models.learned import Learned
from .._models.tracking import Tracked
from .._policies import LinearPolicy, Memory, Terms
from .._tune import T
from .._utils import Array
from .search import descend, evolve, penalty_of, without_term

_HANDICAP = 0.02  # of the cost, which a richer memory must save
_MOST_GROWTH = 5  # of an unstable model, over the first and shortest runs


class Design(NamedTuple):
    policy: LinearPolicy
    cost: float


@dataclass
class Designer:
    """Searches on one model. ``effort`` is 1 for a trial, and more for a policy that may stay."""

    learned: Learned
    objective: Objective
    n_steps: int
    spread: Array  # of each logged action
    effort: float
    rng: np.random.Generator
    budget: Budget

    @cached_property
    def _narx(self) -> Any:
        return self.learned.dynamics.moves

    def with_chosen_memory(self, earlier: list[LinearPolicy]) -> LinearPolicy:
        """Try ever richer memories, each from the last, and keep the simplest that does as well."""
        designs = list[Design]()
        for memory in self._memories():
            starts = [x.policy for x in designs[-1:]] + earlier
            designs.append(
                self.design(
                    memory,
                    starts,
                    from_nothing=len(designs) < T("scratch", 2) or len([*self._lengths()]) > 1,
                    is_chosen=True,
                )
            )
        handicaps = (1 + T("handicap", _HANDICAP)) ** np.arange(len(designs))
        costs = np.array([x.cost for x in designs])
        return self._with_few_sums(
            designs[np.argmin(costs + np.abs(costs) * (handicaps - 1))]
        ).policy

    def _memories(self) -> Iterator[Memory]:
        structure, narx = self._narx.structure, self._narx
        sums = [item for error in structure.tracked for item in _sums_for(Tracked(*error))]
        moved = np.flatnonzero(structure.relevant & ~structure.given).tolist()
        yield Memory(sums=sums or False)
        if narx.memory.n_observations or narx.memory.n_actions:  # or the observation is the state
            yield Memory(sums=sums or False, differences=moved)
            if structure.products.frame:  # earlier actions were in other frames
                return
            n_observations = min(max(narx.memory.n_observations, 1), T("nobs", 3))
            n_actions = min(max(narx.memory.n_actions, 1), narx.dead_time + T("nact", 4))
            yield Memory(
                sums=sums or False,
                differences=moved,
                n_observations=n_observations * (n_observations > 1),
                n_actions=n_actions,
            )

    def design(
        self,
        memory: Memory,
        starts: list[LinearPolicy],
        from_nothing: bool = True,
        is_chosen: bool = False,
    ) -> Design:
        """Improve the best of the ``starts``, and compare that with a search from no gains at all."""
        terms = Terms(memory, self.learned.terms.source, self.learned.terms.actions)
        reads, n_steps, actions = self._reads(terms, is_chosen), self.n_steps, terms.actions
        model = CompiledModel(self.learned, terms, reads, n_steps, self.objective)
        is_sharp = bool(actions.groups) or self.learned.dynamics.pays.is_sharp
        smooth = model
        if is_sharp and (from_nothing or actions.groups):
            smooth = CompiledModel(
                self.learned, terms, reads, n_steps, self.objective._replace(is_smoothed=True)
            )
        starts = [x for x in starts if bool(x.turning) == bool(model.policy.turning)]
        spread, found = (self.spread / actions.scale)[:, None], []
        n_rounds = T("rounds", 3)
        if from_nothing or not starts:
            gains = np.zeros((actions.size, len(model.policy.inputs) + 1))
            for length in self._lengths():
                gains = descend(
                    smooth,
                    gains,
                    spread,
                    length,
                    n_rounds if length == n_steps else 2,
                    self.budget,
                    True,
                )
            found.append(gains)
        found += [model.policy.gains_of(x.in_terms(terms)) for x in starts]
        if actions.groups and not from_nothing:
            found.append(descend(smooth, found[0], spread, n_steps, n_rounds, self.budget, True))
        gains = found[np.argmin(self._costs(model, np.array(found), spread))]
        if actions.groups:
            gains = evolve(model, gains, min(n_steps, 150), self.effort, self.rng, self.budget)
        else:
            found = [gains, descend(model, gains, spread, n_steps, n_rounds, self.budget, True)]
            gains = found[np.argmin(self._costs(model, np.array(found), spread))]
            if self.effort > 1 or T("polish", 0):
                gains = descend(model, gains, spread, n_steps, T("fine", 2), self.budget, False)
        return Design(model.policy.policy_of(gains), self._costs(model, gains[None], spread)[0])

    def _costs(self, model: CompiledModel, gains: Array, spread: Array) -> Array:
        costs = model.costs(gains, self.n_steps)
        if self.learned.terms.actions.groups:  # only the ratios of a choice's gains count
            return costs
        return costs + np.abs(costs) * penalty_of(gains, spread)[0]

    def _lengths(self) -> Iterator[int]:
        """Once a run has diverged it says little, so an unstable model's runs begin short."""
        growth = self._narx.growth()
        length = np.log(_MOST_GROWTH) / np.log(growth) if growth > 1 else np.inf
        length = max(length, 4) + self._narx.dead_time
        while 2 * length < self.n_steps:
            yield int(length)
            length *= 2
        yield self.n_steps

    def _reads(self, terms: Terms, is_chosen: bool) -> Array:
        """Tell which terms get gains. Sensors that do not matter get none, nor do old set points."""
        structure, d, n = self._narx.structure, terms.source.size, terms.size
        varies = np.ptp(self.learned.visited[:, :d], axis=0) > 0
        first_action = n - terms.memory.n_actions * terms.actions.size
        first_lag, reads = first_action - terms.memory.n_observations * d, np.ones(n, bool)
        reads[:d] = structure.relevant & varies & (structure.set_points | ~structure.unread)
        reads[first_lag:first_action] = np.tile(
            reads[:d] & ~structure.given, terms.memory.n_observations
        )
        if is_chosen and terms.memory.n_observations:  # the differences have the latest of them
            reads[first_lag : first_lag + d] = False
        for i in range(d, first_lag):
            reads[i] = structure.relevant[CompiledPolicy.components(terms, np.arange(n) == i)].all()
        return reads

    def _with_few_sums(self, design: Design) -> Design:
        """Keep the sums of set points' errors, and of the others those that pay.

        Each sum forces its error to 0 in the long run, which takes an actuator of its own.
        """
        terms, (policy, least) = design.policy.terms, design
        errors = [Tracked(*x) for x in self._narx.structure.tracked]
        n_actuators = terms.actions.n_numeric + len(terms.actions.groups)
        spare = [x for x in errors if x.set_point is None]
        if not spare or policy.turning:
            return design
        reads = self._reads(terms, True)
        model = CompiledModel(self.learned, terms, reads, self.n_steps, self.objective)
        gains, kept = model.policy.gains_of(policy), list(terms.memory.sums)
        columns = {x: reads[: terms.sums.start + kept.index(_sums_for(x)[0])].sum() for x in spare}
        spread = (self.spread / terms.actions.scale)[:, None]
        while spare:
            smaller = np.array(
                [without_term(model, gains, columns[x], self.n_steps) for x in spare]
            )
            costs = self._costs(model, smaller, spread)
            i = int(costs.argmin())
            if len(errors) <= n_actuators and costs[i] > least + T("sumworth", 0.01) * abs(least):
                break
            gains = smaller[i]
            errors.remove(dropped := spare.pop(i))
            kept.remove(_sums_for(dropped)[0])
        if len(kept) == len(terms.memory.sums):
            return design
        memory = clone(terms.memory).set_params(sums=kept or False)
        return self.design(memory, [model.policy.policy_of(gains)], False, True)


def _sums_for(error: Tracked) -> list[Any]:
    """Return the items of a memory that sum an error. Signals of different units need one each."""
    if error.set_point is None:
        return [(error.offset, error.measurement)]
    if (error.offset, error.ratio) == (0, 1):
        return [(error.set_point, error.measurement)]
    return [(0.0, error.set_point), (error.offset, error.measurement)]
