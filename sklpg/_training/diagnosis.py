"""Why a fit may have gone nowhere, and what to try next."""

from typing import Any

import numpy as np

from .._maths import confidence_radius
from .._maths.importance import effective_sample_size, normalized
from .._policies import TunedFunction
from .._utils import Array
from .loop import Fit

_FEWEST_UPDATES = 8  # to tell a trend from noise
_LONGER = "Raise it, or shorten the episodes with max_episode_steps."


def complaint(fit: Fit) -> str | None:
    """The one warning that a finished fit deserves, if any."""
    name, target, limit = type(fit.estimator).__name__, fit.estimator.target_return, fit.stopped_by
    if message := _over_the_limit(name, fit):
        return message
    if limit not in ("total_steps", "max_time"):
        return None
    if fit.training.n_iter == fit.updates_before:
        return f"{name} ran out of {limit} before its first update. {_LONGER}"
    if fit.experience.log:
        return _doubt_from_logs(name, fit.training.active, fit.experience.log.batch)
    if fit.validator.best is None:
        return f"{name} ran out of {limit} before it could try its policy out. {_LONGER}"
    evidence, best = _Evidence(fit), fit.validator.best.mean
    if target is None:
        reason = evidence.symptom()
        return reason and f"{name} has not converged. {reason}"
    if best - (doubt := fit.validator.best.doubt) / 2 >= target:
        return None
    reason = evidence.symptom() or evidence.cause()
    if best >= target:
        return (
            f"{name} could not confirm target_return={target}: its best was {best:.4g}, give or "
            f"take {doubt:.2g}. {reason}"
        )
    return f"{name} did not reach target_return={target}: its best was {best:.4g}. {reason}"


def _over_the_limit(name: str, fit: Fit) -> str | None:
    limit, best = fit.estimator.cost_limit, fit.validator.best
    if limit is None or best is None:
        return None
    cost, excess = best.outcome.costs.mean(), fit.validator.excess(best)
    if not excess:
        return None
    verdict = "found no policy" if cost > limit else "could not confirm that its policy is"
    return (
        f"{name} {verdict} within cost_limit={limit}: the one that it kept costs {cost:.3g}, give "
        f"or take {2 * (excess + limit - cost):.2g}. Raise total_steps, give a safe "
        "initial_policy, or check that the limit can be met."
    )


def _doubt_from_logs(name: str, policy: Any, batch: Any) -> str | None:
    if batch.log_prob is not None:
        log_ratios = batch.totals(policy.log_prob(batch) - batch.log_prob)
        returns = batch.totals(batch.rewards)
        gain = normalized(log_ratios) @ returns - returns.mean()
        if effective_sample_size(log_ratios) >= _FEWEST_UPDATES and gain > 0:
            return None
    return (
        f"{name} has left what the logs can vouch for, so its policy may be worse than the logging "
        "controller. Do not trust it before you have tried it, with evaluate."
    )


def _rise(earlier: Array, later: Array, returns: Array) -> float:
    """The rise from some returns to others, or 0 if it is within their noise."""
    noise = np.median(np.abs(np.diff(returns)))
    rise = np.median(later) - np.median(earlier)
    return float(rise) if rise > 2 * noise * (1 / len(earlier) + 1 / len(later)) ** 0.5 else 0.0


class _Evidence:
    """What one call of ``fit`` has seen."""

    def __init__(self, fit: Fit) -> None:
        self.fit, self.limit, self.policy = fit, fit.stopped_by, fit.training.policy
        self.history = {
            name: np.array(column[fit.updates_before :])
            for name, column in fit.training.history.items()
        }
        self.returns = self.history["mean_return"][np.isfinite(self.history["mean_return"])]
        self.best, self.start, self.kept = (
            fit.validator.best,
            fit.validator.start,
            fit.validator.best.outcome,
        )
        self.longer = f"Raise {self.limit}, or fit again with warm_start=True."

    def symptom(self) -> str | None:
        """What shows that the fit has failed, with no target to hold it against."""
        if message := self._all_equal() or self._ending_early_pays() or self._sampling_pays():
            return message
        if self._is_at_a_ceiling():
            return None
        if self.start and self.best.n_iter == self.start.n_iter:
            return f"It found nothing better than its start, and kept that. {self.cause()}"
        if (n := len(self.history["steps"])) < _FEWEST_UPDATES:
            sizes = "batch_size", "n_episodes", "n_directions", "population_size", "n_guides"
            knobs = [name for name in sizes if hasattr(self.fit.estimator, name)]
            smaller = f", or lower {knobs[-1]}" if knobs else ""
            return f"It made only {n} update{'s' * (n > 1)}. Raise {self.limit}{smaller}."
        if self._is_still_rising():
            return f"The return was still rising when the budget ended. {self.longer}"
        return self.cause() if not self.start and self._is_stuck() else None

    def cause(self) -> str:
        """The likeliest reason why the return is not improving."""
        share = np.mean(self.kept.notes)
        if share > 0.9:
            return (
                f"The actions sat on their bounds in {share:.0%} of the steps. Lower step_size, or "
                "check that the action space is wide enough for the task."
            )
        if self._froze_early():
            return "The policy turned deterministic early, and stopped exploring. Lower step_size."
        features = "features='rbf'" if self.policy.features is None else "more features"
        if isinstance(self.policy, TunedFunction):
            features = "another scale or other bounds in the FunctionPolicy"
        elif self.policy.terms is None:
            features += ", memory='pid' if some state is hidden"
        return (
            f"The return was not improving. Try {features}, another step_size, or a larger "
            f"{self.limit}."
        )

    def _all_equal(self) -> str | None:
        low, high = self.fit.experience.return_range
        if not low == high >= self.best.mean or self.start:
            return None
        has_radius = hasattr(self.fit.estimator, "radius")
        return (
            f"Every return was equal ({low:.4g}), so there was nothing to learn from. Try "
            f"{'a larger radius' if has_radius else 'ARS, which explores further'}, a longer "
            "max_episode_steps, or a reward for partial progress."
        )

    def _ending_early_pays(self) -> str | None:
        kept, length = self.kept, self.kept.lengths.mean()
        hurries = kept.terminated.mean() > 0.8 and 2 * length <= self.fit.experience.longest
        # On the way to a goal the steps get cheaper, and on the way to a limit dearer.
        dearer = (
            np.median(kept.last_rewards - kept.returns / kept.lengths) < -1e-9 * -self.best.mean
        )
        if not (hurries and kept.returns.max() < 0 and (dearer or length <= 3)):
            return None
        return (
            f"Every step costs, so ending an episode early pays: the policy ends it after "
            f"{length:.3g} steps. If that is a failure, give it a penalty larger than the cost of "
            "going on, or add a constant that makes the rewards positive."
        )

    def _sampling_pays(self) -> str | None:
        sampled, kept = np.array(self.fit.experience.recent_returns), self.kept.returns
        limited = self.fit.estimator.cost_limit is not None  # the noise may pass the limit
        if self.policy.log_std is None or len(sampled) < 2 or limited:
            return None
        gap = sampled.mean() - kept.mean()
        if gap <= max(confidence_radius(sampled) + self.best.doubt, abs(kept.mean()) / 4):
            return None
        return (
            f"With its noise the policy scores about {sampled.mean():.4g}, and without it "
            f"{kept.mean():.4g}: states that look alike may need different actions. Act with "
            "sample, and not predict, or add what tells them apart to the observation."
        )

    def _is_at_a_ceiling(self) -> bool:
        """Whether every episode got the very return that training has never beaten."""
        kept, (low, high) = self.kept, self.fit.experience.return_range
        return bool(np.all(kept.returns == high) and (self.start or low < high) and high > 0)

    def _is_still_rising(self) -> bool:
        if len(self.returns) < _FEWEST_UPDATES:
            return False
        first, _, third, last = np.array_split(self.returns, 4)
        # Training returns also rise as the noise fades, so the best policy must be late too.
        late = self.best.n_iter - self.fit.updates_before >= 0.75 * len(self.history["steps"])
        # With its step size falling, a steady climb makes 15% of its gain between these quarters.
        return late and _rise(third, last, self.returns) > 0.08 * abs(np.median(last) - first[0])

    def _is_stuck(self) -> bool:
        if len(returns := self.returns) < _FEWEST_UPDATES:
            return False
        # An off-policy method's training returns are its behaviour's, so validation counts as well.
        trained = _rise(returns[:2], np.array_split(returns, 4)[-1], returns)
        return not trained and not _rise(returns.max(keepdims=True), np.r_[self.best.mean], returns)

    def _froze_early(self) -> bool:
        history, actions = self.history, self.policy.actions
        halfway = len(history["steps"]) // 2
        if "radius" in history:
            return bool(history["radius"][halfway] < 0.01 * history["radius"][0])
        # A category counts as decided at an entropy of 0.03, and a number at a deviation of 0.01.
        decided = 0.03 * len(actions.groups) + actions.n_numeric * np.log(0.01 * 4.13)
        return "entropy" in history and bool(history["entropy"][halfway] < decided)
