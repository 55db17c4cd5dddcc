"""Networks need many rounds of training and noisy experiments, so a turn on them holds several."""

from dataclasses import dataclass

import numpy as np

from .._policies import Act, Actor, Policy
from .._predictor import policy_of
from .._utils import Array
from .campaign import Campaign
from .on_model import OnModel
from .real_task import RealTask

_N_ROUNDS, _SHORTEST = 18, 400  # in a whole budget, at most; and the steps of one, at least
_PIECES = 1 / 2, 1 / 4, 1 / 8, 1 / 8  # of a round, each from a new start
_TRIAL_SHARE = 0.25  # of a turn, in which its policy is then tried
_NOISE, _PERSISTENCE = 0.5, 0.7  # of the spread of the policy's actions; from step to step


def practise(campaign: Campaign, task: RealTask, proposer: OnModel, n_steps: float) -> None:
    """Spend the part of a turn that trying out its policy does not need."""
    if campaign.should_explore() or campaign.must_be_safe or not proposer.student(campaign):
        return
    n_steps -= max(_TRIAL_SHARE * n_steps, task.trials.length())
    n_rounds = round(n_steps / max(task.total_steps / _N_ROUNDS, _SHORTEST))
    for _ in range(n_rounds):
        if campaign.is_half_time:
            break
        policy = policy_of(proposer.study(campaign))
        actor = _Drifting.around(policy, campaign.record.log.batch.obs[-int(n_steps) :])
        for share in _PIECES:
            before, until = -1, task.budget.spent + share * n_steps / n_rounds
            while before < task.budget.spent <= until - 1:
                before = task.budget.spent
                task.play_briefly(actor, until - before)


@dataclass
class _Drifting(Actor):
    """Adds noise that changes slowly, which moves a plant further than white noise does."""

    actor: Actor
    std: Array

    @classmethod
    def around(cls, policy: Policy, obs: Array) -> "_Drifting":
        actor, actions = policy.actor(), policy.actions
        spread = actor.outputs(obs).clip(actions.low, actions.high).std(axis=0)
        return cls(actor, _NOISE * np.maximum(spread, 0.1 * actions.scale))

    def start(self, n_lanes: int, rng: np.random.Generator) -> Act:
        act, drift = self.actor.start(n_lanes, rng), rng.standard_normal((n_lanes, len(self.std)))

        def noisy(obs: Array, episodes: Array) -> Array:
            fresh = rng.standard_normal(drift.shape)
            drift[:] = _PERSISTENCE * drift + (1 - _PERSISTENCE**2) ** 0.5 * fresh
            return act(obs, episodes) + self.std * drift[: len(obs)]

        return noisy
