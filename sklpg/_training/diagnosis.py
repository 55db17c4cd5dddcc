"""Why a fit went nowhere, and what to try next."""

import numpy as np

from .._utils import Array
from .loop import Fit

_FEWEST_UPDATES = 8  # to tell a trend from noise
_LONGER = "Raise it, or shorten the episodes with max_episode_steps."


def complaint(fit: Fit) -> str | None:
    """The one warning that a finished fit deserves, if any."""
    estimator, limit = fit.params, fit.stopped_by
    name, target = type(estimator).__name__, estimator.target_return
    if limit not in ("total_steps", "max_time"):
        return None
    if not fit.training.n_iter:
        return f"{name} ran out of {limit} before its first update. {_LONGER}"
    if not fit.validates:
        return None
    if not fit.experience.recent_returns and fit.training.checkpoints.best is None:
        return f"{name} ran out of {limit} before an episode had ended. {_LONGER}"

    history = {key: np.array(x[fit.updates_before :]) for key, x in fit.training.history.items()}
    returns = history["mean_return"][np.isfinite(history["mean_return"])]
    if _still_rising(returns, history["validation_return"]):
        advice = f"Raise {limit}, or fit again with warm_start=True."
        reason = f"The return was still rising when the budget ended. {advice}"
    elif target is None and (fit.had_a_head_start or not _stuck(fit, returns)):
        return None
    else:
        reason = _cause(fit, history)
    if target is None:
        return f"{name} has not converged. {reason}"
    best = fit.training.checkpoints.best_return
    return f"{name} did not reach target_return={target}: its best was {best:.4g}. {reason}"


def _gain(earlier: Array, later: Array, returns: Array) -> float:
    """The rise from some returns to others, or 0 if it is within their noise."""
    noise = np.median(np.abs(np.diff(returns)))
    rise = np.median(later) - np.median(earlier)
    return float(rise) if rise > 2 * noise * (1 / len(earlier) + 1 / len(later)) ** 0.5 else 0.0


def _still_rising(returns: Array, validations: Array) -> bool:
    if len(returns) < _FEWEST_UPDATES or np.isnan(validations).all():
        return False
    first, _, third, last = np.array_split(returns, 4)
    # Training returns also rise as the noise fades, so the best validation must be late too.
    late = np.nanargmax(validations) >= 0.75 * len(validations)
    # With its step size falling, a steady climb makes 15% of its gain between these quarters.
    return bool(late) and _gain(third, last, returns) > 0.08 * abs(np.median(last) - first[0])


def _all_equal(fit: Fit) -> bool:
    low, high = fit.experience.return_range
    return low == high >= fit.training.checkpoints.best_return


def _stuck(fit: Fit, returns: Array) -> bool:
    if len(returns) < _FEWEST_UPDATES:
        return _all_equal(fit)
    first, last = returns[:2], np.array_split(returns, 4)[-1]
    # An off-policy method's training returns are its behaviour's, so validation counts as well.
    best = np.array([fit.training.checkpoints.best_return])
    return not _gain(first, last, returns) and not _gain(returns.max(keepdims=True), best, returns)


def _froze_early(fit: Fit, history: dict[str, Array]) -> bool:
    actions, halfway = fit.training.policy.actions, len(history["steps"]) // 2
    if not len(history["steps"]):
        return False
    if "radius" in history:
        return bool(history["radius"][halfway] < 0.01 * fit.params.get_params()["radius"])
    if "entropy" not in history:
        return False
    # A category counts as decided at an entropy of 0.03, and a number at a deviation of 0.01.
    decided = 0.03 * len(actions.groups) + actions.n_numeric * np.log(0.01 * 4.13)
    return bool(history["entropy"][halfway] < decided)


def _cause(fit: Fit, history: dict[str, Array]) -> str:
    params = fit.params.get_params(deep=False)
    if _all_equal(fit):
        way_out = "a larger radius" if "radius" in params else "ARS, which explores further"
        return (
            f"Every return was equal ({fit.experience.return_range[0]:.4g}), so there was nothing "
            f"to learn from. Try {way_out}, a longer max_episode_steps, or a reward for partial "
            "progress."
        )
    share = fit.training.checkpoints.saturation
    if share > 0.9:
        return (
            f"The actions sat on their bounds in {share:.0%} of the steps. Lower step_size, or "
            "check that the action space is wide enough for the task."
        )
    if _froze_early(fit, history):
        return "The policy turned deterministic early, and stopped exploring. Lower step_size."
    features = "features='rbf'" if fit.training.policy.features is None else "more features"
    return (
        f"The return was not improving. Try {features}, another step_size, or a larger "
        f"{fit.stopped_by}."
    )
