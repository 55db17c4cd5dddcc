"""The gains on a policy's sums: tied where sums belong together, and stable in the long run.

Where no lasting load acts in an episode, the return hardly depends on these gains. A search then
leaves them near 0 with either sign, and the wrong one makes a loop drift off over many episodes.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import orth

from .._models.compiled_policy import CompiledPolicy
from .._models.narx import N_MEMBERS
from .._models.structure import Tracked
from .._policies.signals import Pair
from .._utils import Array
from .search import Search

_LOAD = 0.05  # of the spread of the logged actions, under which the sums' answer is measured
# Shares of such a load that the sums take up within a run. Below the first, a mode is too slow for
# its sign to be sure, and the others are what it is then raised to.
_WEAK, _RAISED = 0.05, (0.1, 0.3)
_PRICE = 0.05  # of the cost, which either remedy may add
_N_CORRECTIONS, _N_ROUNDS = 3, 2  # of the gains on the sums; and of the search for the others


def parts_of(error: Tracked) -> dict[Pair, float]:
    """Return the sums that make up that of an error, each with its factor.

    A set point and a measurement in different units need one each.
    """
    if error.set_point is None:
        return {Pair(None, error.measurement, error.offset): 1.0}
    if (error.offset, error.ratio) == (0, 1):
        return {Pair(error.set_point, error.measurement): 1.0}
    return {
        Pair(None, error.set_point): -error.ratio,
        Pair(None, error.measurement, error.offset): 1.0,
    }


def ties_of(policy: CompiledPolicy, errors: list[Tracked]) -> Array:
    """Return orthonormal columns that span the gains which an action may have on the sums.

    The parts of one error must keep their ratio, or the loop would settle where it is not 0.
    """
    terms, d = policy.of_memory, policy.of_memory.source.size
    read = terms.summed[policy.reads[terms.sums]]
    pairs: list[Any] = [terms.signals.pairs[x - d] if x >= d else None for x in read]
    split = [x for x in map(parts_of, errors) if len(x) > 1 and all(y in pairs for y in x)]
    if not split:
        return np.eye(len(pairs))
    scales = policy.terms.scale[policy.sum_columns[0]]
    tied = [np.array([x.get(y, 0.0) for y in pairs]) * scales for x in split]
    is_alone = [not any(y in x for x in split) for y in pairs]
    columns = np.column_stack([*tied, np.eye(len(pairs))[:, is_alone]])
    return orth(columns / np.linalg.norm(columns, axis=0))


def directions_of(policy: CompiledPolicy, ties: Array) -> Array:
    """Return orthonormal columns that span a row of gains whose sums keep these ties."""
    eye = np.eye(len(policy.inputs))
    others = np.delete(eye, policy.sum_columns.ravel(), axis=1)
    return np.hstack([others, *(eye[:, x] @ ties for x in policy.sum_columns)])


@dataclass
class SlowModes:
    """The modes that a policy's sums add to its loop, as runs under a small load show them.

    A pole of the model near 1 may only stand for a load, and would blur them among the eigenvalues.
    """

    search: Search
    ties: Array
    is_rough: bool  # whether a round of the search may meet one member alone

    def made_firm(self, gains: Array, is_wanted: bool) -> Array:
        """Make each slow mode clearly stable, or else switch it off, unless both cost too much.

        Where integral action ``is_wanted``, the first is preferred.
        """
        if self._are_firm(gains):
            return gains
        least = self.search.costs(gains[None])[0]

        def affordable(options: list[Array]) -> list[Array]:
            tuned = np.array(list(map(self._retuned, options)))
            return list(tuned[self.search.costs(tuned) <= least + _PRICE * abs(least)])

        def raised() -> list[Array]:
            options = affordable([self._raised_to(gains, share) for share in _RAISED])
            return list(filter(self._are_firm, options))

        def switched_off() -> list[Array]:
            return affordable([self._switched_off(gains)])

        first, second = (raised, switched_off) if is_wanted else (switched_off, raised)
        return self.search.best_of(first() or second() or [gains])

    def _integral(self, gains: Array) -> Array:
        """Return the gains on the errors' sums, with a row for each action and wave."""
        return (gains[:, self.search.model.policy.sum_columns] @ self.ties).reshape(
            -1, self.ties.shape[1]
        )

    def _with_integral(self, gains: Array, integral: Array) -> Array:
        gains, columns = gains.copy(), self.search.model.policy.sum_columns
        gains[:, columns] = (integral @ self.ties.T).reshape(len(gains), *columns.shape)
        return gains

    def _answers(self, gains: Array) -> Array:
        """Return how far each sum moves under a load on each action, for each member."""
        search, answers = self.search, []
        for action, spread in enumerate(search.spread[:, 0]):
            for column in search.model.policy.offset_columns:
                load = np.zeros(gains.shape)
                load[action, column] = size = _LOAD * spread
                up, down = (
                    search.model.final_sums(gains + x, search.n_steps) for x in (load, -load)
                )
                slopes = ((up - down) @ self.ties / (2 * size)).reshape(
                    N_MEMBERS, -1, self.ties.shape[1]
                )
                answers.append(np.median(slopes, axis=1))
        return np.nan_to_num(np.stack(answers, axis=2), posinf=0, neginf=0)

    def _taken_up(self, gains: Array, answers: Array) -> Array:
        """Return a matrix whose eigenvalues are the shares of a load that the modes take up."""
        integral = self._integral(gains)
        return -(answers @ integral if self._has_spare_actions(integral) else integral @ answers)

    @staticmethod
    def _has_spare_actions(integral: Array) -> bool:
        return integral.shape[0] >= integral.shape[1]

    def _are_firm(self, gains: Array) -> bool:
        """Tell whether every mode clearly dies down, on every member."""
        shares = np.linalg.eigvals(self._taken_up(gains, self._answers(gains)))
        return bool(shares.real.min() > _WEAK)

    def _raised_to(self, gains: Array, least: float) -> Array:
        """Return the gains with the weak modes made quicker, so that they take up this share."""
        for _ in range(_N_CORRECTIONS):
            answers, integral = self._answers(gains).mean(axis=0), self._integral(gains)
            shares, modes = np.linalg.eig(self._taken_up(gains, answers))
            lack = np.where(shares.real < least, least - shares, 0)
            change, inverse = (modes * lack @ np.linalg.pinv(modes)).real, np.linalg.pinv(answers)
            is_spare = self._has_spare_actions(integral)
            gains = self._with_integral(
                gains, integral - (inverse @ change if is_spare else change @ inverse)
            )
        return gains

    def _switched_off(self, gains: Array) -> Array:
        """Return the gains without the weak modes, which then can neither help nor drift."""
        answers, integral = self._answers(gains), self._integral(gains)
        each = self._taken_up(gains, answers)
        shares, modes = np.linalg.eig(each.mean(axis=0))
        n_weak = np.sum(np.linalg.eigvals(each).real <= _WEAK, axis=1).max()
        is_firm = shares.real > np.append(-np.inf, np.sort(shares.real))[n_weak]
        kept = (modes * is_firm @ np.linalg.pinv(modes)).real
        return self._with_integral(
            gains, integral @ kept if self._has_spare_actions(integral) else kept @ integral
        )

    def _retuned(self, gains: Array) -> Array:
        """Improve all gains but those on the sums."""
        others = directions_of(self.search.model.policy, self.ties[:, :0])
        search = replace(self.search, directions=others)
        return search.best_of([gains, search.descend(gains, _N_ROUNDS, self.is_rough)])
