"""The findings that a fit of any estimator may have."""

import math

import numpy as np

from .._experience import Results
from .candidate import Candidate
from .judge import Judge
from .report import Finding, Report


def shortfalls(judge: Judge, kept: Candidate, report: Report) -> list[Finding]:
    """Where the result falls short of what the user has asked for."""
    found, limit, target = [], judge.cost_limit, judge.target
    if judge.moving_scale:
        message = (
            f"The wrapper {judge.moving_scale} keeps changing the scale of the rewards, so returns "
            "from different times cannot be compared or confirmed. Drop the wrapper: sklpg does "
            "not need normalised rewards."
        )
        found.append(Finding("moving_rewards", message))
    if limit is not None and 0 < judge.excess(kept) < math.inf:
        is_over = judge.excess(kept, caution=0)
        verdict = "found no policy" if is_over else "could not confirm that its policy is"
        message = (
            f"The fit {verdict} within cost_limit={limit}: the mean cost of an episode may be "
            f"about {limit + judge.excess(kept):.3g}. Raise total_steps, give an initial_policy "
            "that respects the limit, or check that the limit can be met."
        )
        found.append(Finding("over_cost_limit", message))
    if target is not None and not judge.moving_scale and _seems_below(target, kept, report):
        verb = "did not reach" if report.target == "missed" else "probably did not reach"
        message = (
            f"The policy {verb} target_return={target}: its mean return is about "
            f"{report.mean_return:.4g} (episodes: {report.n_episodes})."
        )
        found.append(Finding("below_target", message))
    return found


def _seems_below(target: float, kept: Candidate, report: Report) -> bool:
    """Where the fresh episodes cannot tell, those that the policy was picked on must agree."""
    return report.target == "missed" or (report.mean_return < target and not kept.mean >= target)


def kept_start(start: Candidate, advice: str) -> Finding:
    what = "its starting policy" if start.start == "nothing" else "its start"
    return Finding(
        "kept_start",
        f"The fit found nothing clearly better than {what}, and kept that policy. {advice}",
    )


def equal_returns(value: float, advice: str) -> Finding:
    return Finding(
        "equal_returns",
        f"Every return was equal ({value:.4g}), so there was nothing to learn from. Try {advice}, "
        "a larger max_episode_steps, or a reward for partial progress.",
    )


def ending_early_pays(kept: Results, longest: float, who: str = "the policy") -> Finding | None:
    """If the policy escapes a cost for each step by ending its episodes."""
    if not len(kept) or kept.terminated.mean() <= 0.8 or 2 * kept.lengths.mean() > longest:
        return None
    # On the way to a goal the steps get cheaper, and on the way to a limit more costly.
    rise = np.median(kept.returns / kept.lengths - kept.last_rewards)
    is_failing = rise > 1e-9 * -kept.returns.mean() or kept.lengths.mean() <= 3
    if not (is_failing and kept.returns.max() < 0):
        return None
    return Finding(
        "ending_early_pays",
        f"The rewards are negative, so ending an episode early pays, and {who} ends it after "
        f"{kept.lengths.mean():.3g} steps on average. If ending early is a failure, add a penalty "
        "for it that is larger than the cost of continuing, or add a constant that makes the "
        "rewards positive.",
    )
