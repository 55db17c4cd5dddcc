"""Which policy gets the next real steps: estimators compete for them on the model."""

from typing import Any, NamedTuple

from .._declared import differ
from .._utils import Array
from .modeller import Modeller, judges_by_returns
from .real import Trial
from .rehearsal import Verdict

_HANDICAP = 0.02  # of the return, for features and again for memory


class Rival(NamedTuple):
    estimator: Any
    verdict: Verdict


def merit(estimator: Any, value: Array, target: float | None) -> tuple[float, bool, float]:
    """What policies are ranked by, given a mean return and a mean cost.

    The cost limit comes first, and then the target. Of two that do about as well, the simpler wins.
    """
    (mean, cost), limit = value, estimator.cost_limit
    extras = (estimator.features != "linear") + (estimator.memory is not None)
    excess = 0.0 if limit is None else max(cost - limit, 0.0)
    return -excess, target is not None and mean >= target, mean - _HANDICAP * extras * abs(mean)


def can_go_on(estimator: Any, start: Any) -> bool:
    """Whether it can take the fitted ``start`` over exactly."""
    names = "features", "memory", "fit_intercept"
    alike = not any(differ(getattr(estimator, x), getattr(start, x)) for x in names)
    return alike and estimator.policy is None and start.policy is None


class Contest:
    """Each round, some of the estimators train a policy that challenges the best so far.

    An estimator that loses sits out twice as long as it did the last time. Most train afresh,
    since an earlier policy has the faults of an earlier model. A search in parameter space is at
    its best from a working policy, so it goes on from the best for as long as that pays.
    """

    def __init__(self, modeller: Modeller, target: float | None) -> None:
        self.modeller, self.target, n = modeller, target, len(modeller.estimators)
        self.waits, self.losses, self.goes_on = [0] * n, [0] * n, [True] * n

    def best_of(self, rivals: list[Any]) -> Any:
        """Ties go to the later."""
        return max(reversed(rivals), key=lambda x: merit(x.estimator, x.verdict.value, self.target))

    def winner(self, holder: Any, effort: float, caution: float = 0.0) -> Rival:
        modeller, soonest = self.modeller, min(self.waits)
        if modeller.is_curious():  # there is nothing to win yet
            return self._challenger(modeller.estimators[0], effort, 0.0, None)
        due = [i for i, wait in enumerate(self.waits) if wait == soonest]
        self.waits = [max(wait - soonest - 1, 0) for wait in self.waits]
        best, trained = holder, dict[int, Rival]()
        for i in due:
            trained[i] = self._train(i, best, effort, caution)
            best = self.best_of([best, trained[i]]) if best else trained[i]
            if self.meets_target(best) or modeller.budget.is_late:
                break
        for i, rival in trained.items():
            self.losses[i] = 0 if rival is best else self.losses[i] + 1
            self.waits[i] = 2 ** self.losses[i] - 1
        return best

    def _train(self, i: int, best: Any, effort: float, caution: float) -> Rival:
        recipe = self.modeller.estimators[i]
        goes_on = best and self.goes_on[i] and judges_by_returns(recipe)
        if not (goes_on and can_go_on(recipe, best.estimator)):
            self.goes_on[i] = True
            return self._challenger(recipe, effort, caution, None)
        new = self._challenger(recipe, effort, caution, best.estimator)
        self.goes_on[i] = new.verdict.value[0] > best.verdict.value[0] + best.verdict.doubt
        return new

    def meets_target(self, rival: Any) -> bool:
        """On the model, with room for the luck of the starts that it knows."""
        value = rival.verdict.value - [2 * rival.verdict.doubt, 0]
        excess, reached, _ = merit(rival.estimator, value, self.target)
        return bool(reached and not excess)

    def _challenger(self, recipe: Any, effort: float, caution: float, start: Any) -> Rival:
        estimator = self.modeller.train(recipe, effort, caution, start)
        return Rival(estimator, self.modeller.rehearse([Trial(estimator)])[0])
