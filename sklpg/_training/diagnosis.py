"""Why a fit may have gone nowhere, and what to try next."""

from typing import Any

import numpy as np

from .._judge import Finding
from .._judge.findings import ending_early_pays, equal_returns, kept_start, shortfalls
from .._maths import confidence_radius
from .._maths.importance import effective_sample_size, normalized
from .._policies import TunedLaw
from .._utils import Array
from .loop import Fit

_FEWEST_UPDATES = 8  # to tell a trend from noise
_LONGER = "Raise that limit, or shorten the episodes with max_episode_steps."


def findings(fit: Fit) -> list[Finding]:
    """What a finished fit has to tell the user."""
    best, limit, report = fit.validator.best, fit.stopped_by, fit.training.report
    found = shortfalls(fit.validator.judge, best, report) if best else []
    if limit not in ("total_steps", "max_time"):
        return [x for x in found if x.code != "below_target"]
    if fit.training.n_iter == fit.updates_before:
        return [
            Finding("untried", f"The fit ran out of {limit} before its first update. {_LONGER}")
        ]
    if fit.experience.log:
        return _doubt_from_logs(fit.training.active, fit.experience.log.batch)
    if best is None or not len(best.results):
        message = f"The fit ran out of {limit} before it could evaluate its policy. {_LONGER}"
        return [Finding("untried", message)]
    evidence = _Evidence(fit)
    if any(x.code == "below_target" for x in found):
        return [*found, evidence.symptom() or evidence.cause()]
    symptom = report.target is None and not found and evidence.symptom()
    return [symptom] if symptom else found


def _doubt_from_logs(policy: Any, batch: Any) -> list[Finding]:
    if batch.log_prob is not None:
        log_ratios = batch.totals(policy.log_prob(batch) - batch.log_prob)
        returns = batch.totals(batch.rewards)
        gain = normalized(log_ratios) @ returns - returns.mean()
        if effective_sample_size(log_ratios) >= _FEWEST_UPDATES and gain > 0:
            return []
    message = (
        "The logs do not show that the fitted policy is an improvement, so it may be worse than "
        "the logged controller. Do not trust it until you have tested it with sklpg.evaluate."
    )
    return [Finding("unsupported_by_logs", message)]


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
        self.best, self.start = fit.validator.best, fit.validator.start
        self.kept = self.best.episodes
        self.longer = f"Raise {self.limit}, or fit again with warm_start=True."

    def symptom(self) -> Finding | None:
        """What shows that the fit has failed, with no target to hold it against."""
        # Every episode may have failed early. If all are equally long, a clock has ended them.
        lengths = self.fit.experience.seen()[1]
        longest = self.fit.experience.horizon if len(set(lengths)) > 1 else 0
        if (
            found := self._all_equal()
            or ending_early_pays(self.kept, longest)
            or self._sampling_pays()
        ):
            return found
        if self._is_at_a_ceiling():
            return None
        if self.best.start or self.best.origin == -1:
            return kept_start(self.best, self.cause().message)
        if (n := len(self.history["steps"])) < _FEWEST_UPDATES:
            sizes = "batch_size", "n_episodes", "n_directions", "population_size", "n_guides"
            knobs = [name for name in sizes if hasattr(self.fit.estimator, name)]
            smaller = f", or lower {knobs[-1]}" if knobs else ""
            message = f"The fit made only {n} update{'s' * (n > 1)}. Raise {self.limit}{smaller}."
            return Finding("few_updates", message)
        if self._is_still_rising():
            message = f"The return was still rising when the budget ended. {self.longer}"
            return Finding("still_rising", message)
        return self.cause() if not self.start and self._is_stuck() else None

    def cause(self) -> Finding:
        """The likeliest reason why the return is not improving."""
        share = self.fit.validator.saturation[self.best.policy]
        if share > 0.9 and self.best.start != "nothing":
            return Finding(
                "saturated",
                f"The actions were saturated at their bounds in {share:.0%} of the steps. Lower "
                "step_size, or check that the action space is wide enough for the task.",
            )
        if self._froze_early():
            return Finding(
                "stopped_exploring",
                "The policy became deterministic early in the fit, and so it stopped exploring. "
                "Lower step_size.",
            )
        is_linear = self.policy.features is None and not self.policy.source.unit
        features = "features='rbf'" if is_linear else "linear features or more features"
        if isinstance(self.policy, TunedLaw):
            features = "another start or other bounds in policy="
        elif self.policy.terms is None:
            features += ", memory='pid' if some state is hidden"
        return Finding(
            "not_improving",
            f"The return was not improving. Try {features}, another step_size, or a larger "
            f"{self.limit}.",
        )

    def _all_equal(self) -> Finding | None:
        low, high = self.fit.experience.return_range
        if not low == high >= self.best.mean or self.start:
            return None
        has_radius = hasattr(self.fit.estimator, "radius")
        return equal_returns(
            low, "a larger radius" if has_radius else "ARS, which explores further"
        )

    def _sampling_pays(self) -> Finding | None:
        sampled, kept = np.array(self.fit.experience.recent_returns), self.kept.returns
        limited = self.fit.estimator.cost_limit is not None  # the noise may pass the limit
        if self.policy.log_std is None or len(sampled) < 2 or limited:
            return None
        own = confidence_radius(kept) if len(kept) > 1 else 0
        # The latest episodes may share a few easy seeds, so the latest updates must agree.
        for returns in sampled, self.returns[-_FEWEST_UPDATES:]:
            radius = own + (confidence_radius(returns) if len(returns) > 1 else 0)
            if len(returns) and returns.mean() - kept.mean() <= max(radius, abs(kept.mean()) / 4):
                return None
        return Finding(
            "sampling_pays",
            f"The policy scores about {sampled.mean():.4g} with its exploration noise, but only "
            f"{kept.mean():.4g} without it. States that give the same observation may need "
            "different actions. Act with sample instead of predict, or extend the observation so "
            "that it tells those states apart.",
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
        late = self.best.origin - self.fit.updates_before >= 0.75 * len(self.history["steps"])
        # With its step size falling, a steady climb makes 15% of its gain between these quarters.
        return late and _rise(third, last, self.returns) > 0.08 * abs(np.median(last) - first[0])

    def _is_stuck(self) -> bool:
        if len(returns := self.returns) < _FEWEST_UPDATES or self.fit.validator.has_clearly_gained:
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
