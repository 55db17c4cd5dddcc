"""What a fit says about its result."""

import math
from dataclasses import dataclass
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from .._storage import PublicName, stored
from .._utils import warn


@stored("finding")
@dataclass(frozen=True)
class Finding(PublicName):
    """A problem that was detected during a fit.

    Attributes
    ----------
    code : str
        An identifier of the kind of problem, which stays the same from version to version.
        :doc:`/reports` lists the codes.
    message : str
        The cause, and what to try. Its wording may change.
    """

    code: str
    message: str


@stored("report")
@dataclass(frozen=True)
class Report(PublicName):
    """A summary of how well the fitted policy performs, available as an estimator's ``report_``.

    Attributes
    ----------
    mean_return : float
        The estimated mean return of the policy on the real environment, or NaN if it is unknown.
    interval : tuple of float
        A 95% confidence interval for that mean. It is infinite if there is too little evidence, as
        when the policy has run fewer than two episodes.
    n_episodes : int
        The number of complete episodes in the real environment on which the estimate is based.
    target : {"met", "missed", "undecided"} or None
        Whether the evidence shows that the mean return reaches ``target_return``, shows that it
        does not, or is inconclusive. None if no target was set.
    findings : tuple of Finding
        The problems that were detected. Their messages make up the warning at the end of a fit.
    tracked : tuple of pairs
        The ``tracked_`` pairs of `Dyna` and `AutoPolicy`. It is empty for other estimators.
    short_budget : bool
        Whether ``total_steps`` held fewer than five episodes, so that no policy could be measured
        well. The printed report then says so.

    Examples
    --------
    >>> from sklpg import NPG
    >>> NPG(target_return=475, random_state=0).fit("CartPole-v1").report_.target
    'met'
    """

    mean_return: float = math.nan
    interval: tuple[float, float] = -math.inf, math.inf
    n_episodes: int = 0
    target: str | None = None
    findings: tuple[Finding, ...] = ()
    tracked: tuple[tuple[Any, Any], ...] = ()
    short_budget: bool = False

    def __str__(self) -> str:
        (low, high), episodes = (
            self.interval,
            f"{self.n_episodes} episode{'s' * (self.n_episodes != 1)}",
        )
        if math.isfinite(high - low):
            source = episodes if self.n_episodes else "a model"
            estimate = (
                f"{self.mean_return:.4g} (95% interval {low:.4g} to {high:.4g}, from {source})"
            )
        elif math.isnan(self.mean_return):
            estimate = "unknown"
        else:
            estimate = f"about {self.mean_return:.4g} (unconfirmed; the policy has run {episodes})"
        lines = [f"Mean return: {estimate}.", *[f"Target: {self.target}."] * bool(self.target)]
        if self.short_budget:
            lines.append(
                "The budget held fewer than five episodes, which is too few to measure a policy "
                "well. Check this one with sklpg.evaluate."
            )
        if self.tracked:
            lines.append(f"Tracked (set point, measurement): {', '.join(map(str, self.tracked))}.")
        return "\n".join(lines + [f"{x.code}: {x.message}" for x in self.findings])


def warn_of_findings(name: str, report: Report) -> None:
    if report.findings:
        warn(f"{name}: {' '.join(x.message for x in report.findings)}", ConvergenceWarning)
