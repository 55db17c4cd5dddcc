"""What a fit says about its result."""

import math
from dataclasses import dataclass

from sklearn.exceptions import ConvergenceWarning

from .._storage import PublicName, stored
from .._utils import warn


@stored("finding")
@dataclass(frozen=True)
class Finding(PublicName):
    """Something that went wrong in a fit.

    Attributes
    ----------
    code : str
        A name that stays the same from version to version. :doc:`/reports` lists them.
    message : str
        The cause, and what to try. Its wording may change.
    """

    code: str
    message: str


@stored("report")
@dataclass(frozen=True)
class Report(PublicName):
    """What is known about the policy that ``predict`` runs; an estimator's ``report_``.

    Attributes
    ----------
    mean_return : float
        The estimate of its mean return on the real task, or NaN.
    interval : tuple of float
        A 95% interval for that mean. It is infinite unless the policy has run two or more real
        episodes since it was picked.
    n_episodes : int
        The whole real episodes of this policy that are behind the estimate.
    target : {"met", "missed", "undecided"} or None
        Whether the evidence puts the mean above or below ``target_return``, if there is one.
    findings : tuple of Finding
        What went wrong. The warning at the end of a fit is made from these.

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

    def __str__(self) -> str:
        (low, high), episodes = (
            self.interval,
            f"{self.n_episodes} episode{'s' * (self.n_episodes != 1)}",
        )
        if math.isfinite(high - low):
            estimate = (
                f"{self.mean_return:.4g} (95% interval {low:.4g} to {high:.4g}, from {episodes})"
            )
        elif math.isnan(self.mean_return):
            estimate = "unknown"
        else:
            estimate = f"about {self.mean_return:.4g} (unconfirmed; the policy has run {episodes})"
        lines = [f"Mean return: {estimate}.", *[f"Target: {self.target}."] * bool(self.target)]
        return "\n".join(lines + [f"{x.code}: {x.message}" for x in self.findings])


def warn_of_findings(name: str, report: Report) -> None:
    if report.findings:
        warn(f"{name}: {' '.join(x.message for x in report.findings)}", ConvergenceWarning)
