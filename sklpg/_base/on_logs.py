"""A check of a fit on logs, where no policy can be tried out."""

from contextlib import suppress
from dataclasses import replace

from .._experience import Budget, Environments, OutOfBudget, resolve
from .._judge import Finding
from .._models.simulator import MOST_MODELLED
from .._off_policy import model_of_logs
from .._policies import Policy
from .._training.loop import Fit
from .._utils import draw_seeds, make_rng, one_thread

_N_EPISODES, _MOST_STEPS = 32, 1000
_WORSE = Finding(
    "kept_start",
    "On a model of the logs, the learned policy does worse than the one that the fit started from, "
    "so the fit kept its start. Lower total_steps or step_size, or use AutoPolicy.",
)


def undo_harm(fit: Fit, start: Policy) -> None:
    """Go back to the start if the logs do not vouch for the result, and a model of them doubts it.

    An off-policy critic extrapolates beyond the logged actions, and its errors add up unchecked.
    """
    training, log = fit.training, fit.experience.log
    is_doubted = any(x.code == "unsupported_by_logs" for x in training.report.findings)
    has_a_model = log.observations.size + log.actions.size <= MOST_MODELLED and not start.masked
    if not (is_doubted and has_a_model) or fit.estimator.published:
        return
    rng = make_rng(0)  # the fit's own must go on as it was, for a warm start
    with suppress(OutOfBudget), one_thread():
        model = model_of_logs(log, rng, Budget(deadline=fit.experience.budget.deadline))
        seeds = draw_seeds(rng, _N_EPISODES)
        with Environments(resolve(model), max_episode_steps=_MOST_STEPS) as runs:
            own, other = (runs.episodes(x.actor(), seeds).returns for x in (training.active, start))
        if own.mean() < other.mean():
            training.active = training.best = start
            training.report = replace(training.report, findings=(_WORSE,))
