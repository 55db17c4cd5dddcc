"""Why a fit of Dyna may have gone wrong, and what to try next."""

from .endings import ends_by_failing
from .rounds import FEWEST_EPISODES, Rounds

LOOKS_FAILED = "and that looks like a failure. A larger fine for it, or pay for lasting, may help."
FAILING = f"Dyna's policy ended most of its real episodes early, {LOOKS_FAILED}"


def complaint(rounds: Rounds) -> str | None:
    """The one warning that a finished fit deserves, if any."""
    target, limit = rounds.dyna.target_return, rounds.modeller.cost_limit
    (mean, cost), campaign, best = rounds.value, rounds.campaign, rounds.best
    if rounds.gave_up or rounds.stopped:
        return None
    budget = "max_time" if rounds.budget.is_late else "total_steps"
    advice = f"Raise {budget}, or fit again with warm_start=True."
    if rounds.real.log:
        advice = "Log more episodes, with more noise in the actions."
    elif best is None:
        return f"Dyna ran out of its budget before it could try a policy on the task. {advice}"
    if rounds.modeller.is_curious():
        return (
            "Dyna never saw a reward that tells states apart, so there was nothing to learn "
            f"from. {advice} A LearnedSimulator also takes your own reward function."
        )
    if limit is not None and cost > limit:
        return (
            f"Dyna found no policy within cost_limit={limit}: its best costs about {cost:.3g}. "
            + advice
        )
    if target is not None and mean < target:
        missed = f"Dyna did not reach target_return={target}: its best was about {mean:.4g}."
        return " ".join([missed, *[FAILING] * bool(best and _keeps_failing(rounds)), advice])
    if best and target is None and _keeps_failing(rounds):
        return f"{FAILING} {advice} If the ending is no failure, give a target_return."
    if best and (n := sum(campaign.whole)) < FEWEST_EPISODES:
        return (
            f"Dyna saw only {n} real episode(s) to the end, which cannot vouch for its policy. "
            f"Shorten them with max_episode_steps. {advice}"
        )
    if best and campaign.trials[-1].misled and (target is None or best.trial.misled):
        expected, real = (campaign.history[x][-1] for x in ("expected_return", "mean_return"))
        return (
            f"Dyna's model is still poor. For its last policy it expected a return of "
            f"{expected:.4g}, and the task gave {real:.4g}. It kept the policy that did best. "
            + advice
        )
    return None


def _keeps_failing(rounds: Rounds) -> bool:
    batch = rounds.campaign.latest(rounds.best.trial, 8)
    return (
        batch is not None and batch.terminated[batch.ends].mean() > 0.5 and ends_by_failing(batch)
    )
