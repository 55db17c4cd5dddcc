"""Why a fit of AutoPolicy may have gone wrong, and what to try next."""

import re

from .._learned.complaint import FAILING, LOOKS_FAILED
from .._learned.endings import ends_by_failing
from .race import Race

# Advice that names these is for those who set them.
_NOT_OURS = re.compile(r"warm_start|features|step_size|radius|_size|LearnedSimulator|Raise total")
# A short last turn, or one that began with a good policy, has little to show. That is no fault.
_OF_ONE_TURN = re.compile(r"nothing better than its start|ran out of|made only|not improving")


def in_our_words(message: str) -> str:
    """A candidate's warning, without the advice that AutoPolicy's user cannot take."""
    first, *rest = re.split(r"(?<=\.) ", message)
    return " ".join([first, *(x for x in rest if not _NOT_OURS.search(x))])


def complaint(race: Race) -> str | None:
    """The one warning that a finished fit deserves, if any."""
    if race.stopped_by in ("callback", "target_return"):
        return None
    auto, leader, reasons = race.auto, race.leader, []
    target, mean, own = auto.target_return, auto.best_return_, leader.complaint or ""
    has_a_past = leader.refines or leader.n_turns > 1
    if "cost_limit" in own or (
        own and "did not reach" not in own and not (has_a_past and _OF_ONE_TURN.search(own))
    ):
        reasons.append(f"AutoPolicy's best candidate has a warning: {in_our_words(own)}")
    if target is not None and not mean >= target:
        reasons.append(f"AutoPolicy did not reach target_return={target}: its best was {mean:.4g}.")
        reasons += [FAILING] if FAILING in own else [_FAILS] * _fails_at_once(race)
    elif race.was_misled and not reasons:
        reasons.append(
            f"AutoPolicy could not confirm target_return={target}: its best was {mean:.4g}, on too "
            "few episodes. Check it with evaluate."
        )
    elif target is None and not reasons and _fails_at_once(race):
        reasons += [_FAILS, "If it is none, give a target_return."]
    elif race.survey.is_flat and not (reasons or any(x.has_learned for x in race.entries)):
        reasons += [_ALL_EQUAL] * (target is None and auto.initial_policy is None)
    if reasons:
        budget = "max_time" if race.is_out_of_time else "total_steps"
        reasons.append(f"Raise {budget}, or give a better start.")
    if auto.memory is None and (reasons or target is None) and race.survey.past_still_helps():
        reasons.append(_HIDDEN)
    return " ".join(reasons) or None


def _fails_at_once(race: Race) -> bool:
    batch = race.survey.log.batch
    return ends_by_failing(batch) and race.best.length <= batch.lengths.mean()


_FAILS = (
    f"AutoPolicy's best policy ends its episodes as early as the first trials did, {LOOKS_FAILED}"
)
_ALL_EQUAL = "All that AutoPolicy tried got the same return, so there was nothing to learn from."
_HIDDEN = (
    "The past helps to predict the next observation, so some state may be hidden. Try "
    "memory='auto', and run the policy with a Controller."
)
