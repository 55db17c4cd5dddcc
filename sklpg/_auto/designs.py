"""Designing a linear controller on a compiled model: its terms, and then its gains."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from .._experience import Budget
from .._judge.judge import LONG_RUN
from .._models.compiled import CompiledModel, LinearForm, Variation
from .._models.compiled_policy import components_of
from .._models.learned import Learned
from .._models.narx import Narx
from .._models.objective import Objective
from .._models.structure import Tracked
from .._policies import LinearPolicy, Memory, Terms
from .._policies.signals import Pair
from .._utils import Array
from .integral_action import SlowModes, directions_of, parts_of, ties_of
from .search import Search

_HANDICAP = 0.02  # of the cost, which each richer memory must save
_WORTH_A_SUM = 0.01  # likewise, for the sum of an error whose set point is a constant
_WORTH_SETTLING = 0.03  # of an episode's cost, which removing a steady error must save in service
_PRICE_OF_SETTLING = 0.05  # and which it may add. The judge allows more, for its forecasts' errors.
_LOADS = 0.3, 1.0  # in spreads of the logged actions, under which the sums are to settle
_N_POINTS = 8  # that are tried on the way to the best gains under each
_MOST_OBSERVATIONS, _MOST_ACTIONS = 3, 4  # earlier ones, beside the actions within a dead time
_MOST_GROWTH, _SHORTEST = 5, 4  # of an unstable model over the first runs; and their steps
# How far each action's gain varies in the search. A nonlinear plant's is known less well.
_GAIN_SPREAD, _NONLINEAR_GAIN_SPREAD = 0.1, 0.3
_WIDE_GAIN_SPREAD, _PRICE_OF_MARGINS = 0.8, 0.01  # for wider margins; and of the cost, for those
_N_ROUNDS, _N_FINAL_ROUNDS, _N_GENERATIONS, _N_BEST_GUESSES = 3, 8, 60, 2
# The price of large gains is this factor times the model's error, clipped to this range.
_PRICE_OF_GAINS, _ERRORS = 1e-3, (0.001, 0.1)
_LONGEST_EVOLUTION = 150  # steps of an episode, since CMA-ES runs far more episodes
_LONGEST_IN_FULL = 400  # steps of a run, beyond which polishing meets one member at a time


class Design(NamedTuple):
    policy: LinearPolicy
    cost: float


@dataclass
class Designs:
    """Searches on one model. It takes more care over a policy that ``is_final``."""

    learned: Learned
    objective: Objective
    n_steps: int
    spread: Array  # of each logged action
    is_final: bool
    is_late: bool  # whether it may well be the result, so that its sums are to settle
    rng: np.random.Generator
    budget: Budget
    has_settled: bool = False  # whether the policy's sums were set to remove a steady error

    @property
    def _narx(self) -> Narx:
        return self.learned.dynamics.moves

    def with_memory(self, memory: Memory, earlier: list[LinearPolicy]) -> LinearPolicy:
        """Return the best policy with the user's own memory."""
        terms = self._terms(memory)
        design = self._design(terms, self._reads(terms), earlier, True)
        return self._for_service(design.policy, has_chosen_memory=False)

    def with_chosen_memory(self, earlier: list[LinearPolicy]) -> LinearPolicy:
        """Try ever richer memories, each from the last, and keep the simplest that does as well."""
        designs, is_unstable = list[Design](), len(self._lengths()) > 1
        for terms in map(self._terms, self._memories()):
            starts = [x.policy for x in designs[-1:]] + earlier
            from_nothing = is_unstable or len(designs) < 2
            designs.append(self._design(terms, self._own_reads(terms), starts, from_nothing))
        costs = np.array([x.cost for x in designs])
        handicaps = _HANDICAP * np.arange(len(designs)) * np.abs(costs.min())
        return self._for_service(self._with_few_sums(designs[np.argmin(costs + handicaps)]), True)

    def polished(self, policy: LinearPolicy, has_chosen_memory: bool) -> LinearPolicy:
        """Improve a design in a few quick rounds, with the terms that it has."""
        reads = self._reads_of(policy.terms, has_chosen_memory)
        search = self._search(policy.terms, reads)
        gains, is_rough = search.model.policy.gains_of(policy), self.n_steps > _LONGEST_IN_FULL
        better = search.descend(gains, _N_ROUNDS - 1, is_rough)
        return search.model.policy.policy_of(search.best_of([gains, better]))

    def _for_service(self, policy: LinearPolicy, has_chosen_memory: bool) -> LinearPolicy:
        """Give up a little of the return for wider margins, and for sums that cannot drift."""
        terms = policy.terms
        if terms.actions.groups:  # choices have neither slopes nor margins
            return policy
        reads, structure = self._reads_of(terms, has_chosen_memory), self._narx.structure
        search = self._search(terms, reads)
        gains = search.model.policy.gains_of(policy)
        if self.is_late and not self.has_settled:
            gains = self._with_wider_margins(search, reads, gains)
        if len(search.model.policy.sums):
            is_wanted = self.has_settled or not has_chosen_memory or structure.set_points.any()
            modes = SlowModes(
                search, ties_of(search.model.policy, structure.errors), self._is_rough
            )
            gains = modes.made_firm(gains, bool(is_wanted))
        return search.model.policy.policy_of(gains)

    def _with_wider_margins(self, search: Search, reads: Array, gains: Array) -> Array:
        """Go towards the best gains for plants whose own gain varies widely, while it is cheap."""
        varied = self._search(search.model.policy.of_memory, reads, gain_spread=_WIDE_GAIN_SPREAD)
        way = np.linspace(gains, varied.descend(gains, _N_ROUNDS - 1, self._is_rough), _N_POINTS)
        costs = search.costs(way)
        is_cheap = costs <= costs[0] + _PRICE_OF_MARGINS * abs(costs[0])
        return varied.best_of([gains, *way[is_cheap]])

    @property
    def _is_rough(self) -> bool:
        """Tell whether a round may meet one member alone. Corners must all count."""
        return self._narx.nominal is None

    def _memories(self) -> Iterator[Memory]:
        """Give the sums of the errors, then differences too, and then earlier steps too."""
        structure, known = self._narx.structure, self._narx.memory
        sums = _sums_of(structure.errors)
        yield Memory(sums=sums)
        if not (known.n_observations or known.n_actions):  # the observation is the whole state
            return
        pid = Memory(sums=sums, differences=np.flatnonzero(structure.simulated).tolist())
        yield pid
        if not structure.products.frame:  # or earlier actions were in other frames
            n_seen = min(known.n_observations, _MOST_OBSERVATIONS) * (known.n_observations > 1)
            n_acted = min(max(known.n_actions, 1), self._narx.dead_time + _MOST_ACTIONS)
            rest = 0.0 if self.learned.terms.actions.groups else self._narx.rest.tolist()
            yield clone(pid).set_params(
                n_observations=n_seen, n_actions=n_acted, initial_action=rest
            )

    def _terms(self, memory: Memory) -> Terms:
        return Terms(memory, self.learned.terms.source, self.learned.terms.actions)

    def _search(
        self,
        terms: Terms,
        reads: Array,
        is_smoothed: bool = False,
        loads: Array | None = None,
        gain_spread: float = 0.0,
    ) -> Search:
        variation = Variation(max(gain_spread, gain_spread_of(self.learned)), is_smoothed, loads)
        form = LinearForm(terms, reads)
        model = CompiledModel(self.learned, form, self.n_steps, self.objective, variation)
        error = self._narx.error[self._narx.structure.simulated].max(initial=0)
        price = _PRICE_OF_GAINS * np.clip(error, *_ERRORS)
        spread = (self.spread / terms.actions.scale)[:, None]
        ties = ties_of(model.policy, self._narx.structure.errors)
        return Search(
            model, self.n_steps, spread, price, self.budget, directions_of(model.policy, ties)
        )

    def _design(
        self, terms: Terms, reads: Array, starts: list[LinearPolicy], from_nothing: bool
    ) -> Design:
        """Improve the best of the ``starts``, and of searches from no gains and random gains."""
        search, has_choices = self._search(terms, reads), bool(terms.actions.groups)
        policy, is_rough = search.model.policy, self._is_rough
        starts = [x for x in starts if bool(x.turning) == bool(policy.turning)]
        found = [search.projected(policy.gains_of(x.in_terms(terms))) for x in starts]
        # Where no trial can test a far optimum, the model's errors there would go unseen.
        from_nothing = not found or (from_nothing and not self.objective.caution)
        is_smoothed = has_choices or (from_nothing and self.learned.dynamics.pays.is_sharp)
        smooth = self._search(terms, reads, True) if is_smoothed else search
        if from_nothing:
            gains = np.zeros((terms.actions.size, len(policy.inputs)))
            for length in self._lengths():
                gains = replace(smooth, n_steps=length).descend(gains, _N_ROUNDS, is_rough)
            found.append(gains)
            guesses = search.guesses(_N_BEST_GUESSES, self.rng)
            found += [*guesses, *(smooth.descend(x, _N_ROUNDS, is_rough) for x in guesses)]
        elif has_choices:
            found.append(smooth.descend(found[0], _N_ROUNDS, is_rough))
        gains = search.best_of(found)
        if has_choices:
            short = replace(search, n_steps=min(self.n_steps, _LONGEST_EVOLUTION))
            gains = short.evolve(gains, _N_GENERATIONS * (1 + self.is_final), self.rng)
        else:
            n_rounds = _N_FINAL_ROUNDS if self.is_final else _N_ROUNDS
            gains = search.best_of([gains, search.descend(gains, n_rounds, is_rough)])
            gains = search.descend(gains, _N_ROUNDS - 1, False) if self.is_final else gains
        return Design(policy.policy_of(gains), search.costs(gains[None])[0])

    def _lengths(self) -> list[int]:
        """Once a run has diverged it says little, so an unstable model's runs begin short."""
        length, lengths = first_length(self.learned), []
        while 2 * length < self.n_steps:
            lengths.append(int(length))
            length *= 2
        return [*lengths, self.n_steps]

    def _reads(self, terms: Terms) -> Array:
        """Tell which terms get gains: not sensors that do not matter, nor old set points."""
        structure, d, memory = self._narx.structure, terms.source.size, terms.memory
        varies = np.ptp(self.learned.visited[:, :d], axis=0) > 0
        now = structure.relevant & varies & (structure.set_points | ~structure.unread)
        past = np.tile(now & ~structure.given, memory.n_observations)
        past = np.append(past, np.ones(memory.n_actions * terms.actions.size, bool))
        each = np.eye(terms.size, dtype=bool)[d : terms.size - len(past)]
        others = [structure.relevant[components_of(terms, x)].all() for x in each]
        return np.concatenate([now, np.array(others, bool), past])

    def _own_reads(self, terms: Terms) -> Array:
        """In a memory of `_memories`, the differences already hold the previous observation."""
        reads, memory, d = self._reads(terms), terms.memory, terms.source.size
        first = terms.size - memory.n_observations * d - memory.n_actions * terms.actions.size
        reads[first : first + d * bool(memory.n_observations)] = False
        return reads

    def _reads_of(self, terms: Terms, has_chosen_memory: bool) -> Array:
        return self._own_reads(terms) if has_chosen_memory else self._reads(terms)

    def _with_few_sums(self, design: Design) -> LinearPolicy:
        """Keep the sums of the errors from set points, and of the others those that pay.

        Each sum forces its error to 0 in the long run, which takes an actuator of its own.
        """
        (policy, least), errors = design, self._narx.structure.errors
        terms, spare = policy.terms, [x for x in errors if x.set_point is None]
        if not spare or policy.turning:
            return policy
        search = self._search(terms, reads := self._own_reads(terms))
        gains, pairs = search.model.policy.gains_of(policy), terms.signals.pairs
        places = {x: terms.sums.start + pairs.index(Pair(*x[:3])) for x in spare}
        columns = {x: reads[:place].sum() for x, place in places.items()}
        n_too_many = len(errors) - terms.actions.n_numeric - len(terms.actions.groups)
        dropped = list[Tracked]()
        while spare:
            smaller = np.array([search.without(gains, columns[x]) for x in spare])
            costs = search.costs(smaller)
            # With more sums than actuators, the gains say little of which sum is needed. So drop
            # that of the error which costs least, and which is last in the list.
            i = len(spare) - 1 if len(dropped) < n_too_many else int(costs.argmin())
            if self.is_late and len(dropped) == max(n_too_many, 0) and not terms.actions.groups:
                starts = [search.model.policy.policy_of(x) for x in (gains, smaller[i])]
                if settling := self._settling(self._without(terms, dropped), *starts):
                    self.has_settled = True
                    return settling
            if len(dropped) >= n_too_many and costs[i] > least + _WORTH_A_SUM * abs(least):
                break
            gains = smaller[i]
            dropped.append(spare.pop(i))
        if not dropped:
            return policy
        terms, start = self._without(terms, dropped), search.model.policy.policy_of(gains)
        return self._design(terms, self._own_reads(terms), [start], False).policy

    def _without(self, terms: Terms, dropped: list[Tracked]) -> Terms:
        kept = _sums_of([x for x in self._narx.structure.errors if x not in dropped])
        return self._terms(clone(terms.memory).set_params(sums=kept))

    def _settling(
        self, terms: Terms, start: LinearPolicy, lean: LinearPolicy
    ) -> LinearPolicy | None:
        """Return a policy whose sums remove a steady error that the ``lean`` one leaves, if any.

        Such an error costs little in an episode, but goes on after it. A model with many lags shows
        only part of a load, so the gains are found under ever larger loads that are put on purpose.
        The result is the furthest point on that way that costs little and pays in service.
        """
        search = self._search(terms, reads := self._own_reads(terms))
        in_service = replace(search, n_more=LONG_RUN - 1)
        own, other = (
            search.projected(search.model.policy.gains_of(x.in_terms(terms))) for x in (start, lean)
        )
        stops = [own]
        for load in _LOADS:
            loaded = self._search(terms, reads, loads=load * self.spread / terms.actions.scale)
            stops.append(
                replace(loaded, n_more=LONG_RUN - 1).descend(stops[-1], _N_ROUNDS - 1, False)
            )
        legs = zip([other, *stops[1:]], stops[1:])
        way = np.concatenate([np.linspace(a, b, _N_POINTS) for a, b in legs])
        costs, totals = search.costs(way), in_service.costs(way)
        least = min(costs[0], search.costs(own[None])[0])
        is_good = costs <= least + _PRICE_OF_SETTLING * abs(least)
        is_good &= totals < totals[0] - _WORTH_SETTLING * abs(least)
        return search.model.policy.policy_of(way[is_good][-1]) if is_good.any() else None


def gain_spread_of(learned: Learned) -> float:
    """Return the share by which each action's gain is to vary in a search on this model."""
    return _NONLINEAR_GAIN_SPREAD if len(learned.dynamics.moves.products) else _GAIN_SPREAD


def first_length(learned: Learned) -> float:
    """Return the steps for which an unstable model runs before it has diverged, or infinity."""
    moves = learned.dynamics.moves
    length = np.log(_MOST_GROWTH) / np.log(growth) if (growth := moves.growth()) > 1 else np.inf
    return max(length, _SHORTEST) + moves.dead_time


def _sums_of(errors: list[Tracked]) -> Any:
    """Return the ``sums`` of a memory. A set point that several errors share is summed once."""
    pairs = dict.fromkeys(pair for x in errors for pair in parts_of(x))
    return [(constant if i is None else i, j) for i, j, constant in pairs] or False
