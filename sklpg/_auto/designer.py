"""The proposer that designs a linear controller on the compiled model."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from .._experience import OutOfBudget
from .._judge import Candidate
from .._judge.judge import LONG_RUN, estimate
from .._models.model import actor_of
from .._models.runaways import without_runaways
from .._policies import LinearPolicy, Memory
from .._policies.memory import as_memory
from .._predictor import policy_of
from .._utils import Array, seeded_clone
from ..features import RotatingFeatures
from .campaign import Campaign
from .designs import Designs
from .experiments import Stepped, excite, first_steps, long_experiment, spread_of
from .paths import with_weights
from .proposer import ModelProposer, Turn, is_stuck_at_start
from .real_task import RealTask
from .recipes import candidate_of, held
from .stability import mark_divergence

_N_STEPS = 200  # of an episode on the model, or twice as many for a final policy
_LONGEST = 1500  # steps of a run on which a diverging policy learns to settle
# In episode lengths. A run that has already diverged has no slope, so a shorter one comes first.
_SETTLING = 3, LONG_RUN
_USUAL_STEPS = 10_000  # after which designs have seldom much left to gain
_FAIR_ERROR = 0.3  # of a linear model, below which the plant is taken to be linear
_LATE = 0.5  # of the budget, so that a result without a steady error does not rest on one design
_GROWTH, _GROWTH_WITH_A_TARGET = 0.3, 0.5  # of the steps so far, which a turn adds to them
# Shares of the budget that are kept for the last policy: at least, for two episodes, and for one.
_RESERVE, _FOR_TWO, _FOR_ONE = 0.15, 0.4, 0.45
_NOISY = 0.7  # of a turn, in which levels are added to the policy's actions
_CHANCE = 0.15  # that a category is chosen at random meanwhile
_FLOOR = 0.25  # of the spread of the recent actions, below which the levels do not fall at once
_FADING = 0.9  # of the levels, by the end of the budget
_PROMISE = 0.7  # of the cost of doing nothing, below which the model has seen a way to do better


class Designer(ModelProposer):
    """It searches for the gains, and then runs them with random levels added to learn more."""

    id = "a design on the model"

    def suits(self, campaign: Campaign) -> bool:
        if campaign.should_explore():
            return False
        if not (model := campaign.latest_model):
            return True
        if not (model.compiles and model.structure and model.learned.masks is None):
            return False
        # A linear policy does not swing anything up. Nor may it be enough where it has failed.
        is_stuck = is_stuck_at_start(campaign) and not model.structure.set_points.any()
        return not (model.structure.angles.size or is_stuck)

    def first_doubt(self, campaign: Campaign) -> float:
        """The error of a regulator's model is mostly noise, and so says little."""
        model = campaign.latest_model
        return super().first_doubt(campaign) if model and not model.structure.is_plain else 0.0

    def steps_at_stake(self, campaign: Campaign) -> float:
        """A regulator is so quickly designed that a large budget is no reason to give up sooner."""
        budget, model = campaign.budget, campaign.latest_model
        if model and (model.tracked or (model.structure.is_plain and model.error < _FAIR_ERROR)):
            return min(budget.limit, max(2 * budget.spent, _USUAL_STEPS))
        return budget.limit

    def plan(self, campaign: Campaign) -> Turn:
        task, budget, has_target = campaign.task, campaign.budget, campaign.judge.target is not None
        own = campaign.record.entry(self.id).n_steps + first_steps(task)
        n_steps = max(
            (_GROWTH_WITH_A_TARGET if has_target else _GROWTH) * own, long_experiment(task)
        )
        spare = budget.left - _reserve(task)
        if spare < min(n_steps, task.total_steps / 10) / 2:
            return Turn(budget.spent, budget.left, budget.left)
        n_steps = spare if spare < 1.5 * n_steps else n_steps
        return Turn(budget.spent, n_steps, (1 - _NOISY) * n_steps, False, not has_target)

    def propose(self, campaign: Campaign, turn: Turn) -> Candidate:
        record, entry = campaign.record, campaign.record.entry(self.id)
        designs = _designs(campaign, turn.is_last)
        known = [x.policy for x in record.contenders if x.start != "nothing"] + [entry.learner]
        earlier = [x for each in filter(None, known) if (x := LinearPolicy.of(policy_of(each)))]
        if campaign.chooses_memory:
            policy = designs.with_chosen_memory(earlier)
        else:
            policy = designs.with_memory(as_memory(campaign.recipe.memory) or Memory(), earlier)
        candidate, target = self._candidate(campaign, policy), campaign.judge.target
        candidate.settles = designs.has_settled
        may_be_the_result = turn.is_last or (target is not None and estimate(candidate) >= target)
        if may_be_the_result and not campaign.is_half_time:
            with suppress(OutOfBudget):
                candidate = self._bounded(campaign, designs, policy, candidate)
        entry.learner = candidate.policy
        return candidate

    def _bounded(
        self, campaign: Campaign, designs: Designs, policy: LinearPolicy, candidate: Candidate
    ) -> Candidate:
        """If it diverges, improve it on ever longer runs, and let the judge pick."""
        rivals, learned = [candidate], campaign.model().left_to_settle().learned
        mark_divergence(
            campaign, [candidate, *(x for x in campaign.record.contenders if x.from_a_model)]
        )
        # Without gradients, a search on long runs would take seconds.
        for n_lengths in () if campaign.record.log.actions.groups else _SETTLING:
            if rivals[-1].diverges:
                n_steps = min(n_lengths * campaign.horizon, _LONGEST)
                for_long = replace(designs, learned=learned, n_steps=n_steps)
                policy = for_long.polished(policy, campaign.chooses_memory)
                rivals.append(self._candidate(campaign, policy))
                mark_divergence(campaign, rivals[-1:])
        return campaign.judge.choose(rivals)

    def _candidate(self, campaign: Campaign, policy: LinearPolicy) -> Candidate:
        """Wrap the policy in an ordinary estimator, and give it its forecast."""
        estimator = seeded_clone(campaign.recipe, campaign.record.rng)
        if campaign.chooses_memory and policy.terms.size > policy.terms.source.size:
            estimator.set_params(memory=policy.terms.memory)
        if policy.turning:
            estimator.set_params(features=RotatingFeatures(*policy.turning), initial_policy=None)
        else:
            estimator.set_params(initial_policy=policy.weights)
        candidate = candidate_of(held(estimator, campaign), self.id, from_a_model=True)
        if policy.turning:
            candidate = with_weights(
                candidate, policy_of(estimator).whitened(*policy.weights), self.id
            )
        campaign.forecast([candidate])
        return candidate

    def experiment(self, campaign: Campaign, challenger: Candidate, turn: Turn) -> None:
        if (n_steps := turn.n_steps - turn.n_trial_steps) >= 1:
            task, levels = campaign.task, np.outer([-1, 1], _size_of_levels(campaign, challenger))
            stepped = Stepped(
                actor_of(policy_of(challenger.policy)), task.envs.actions, levels, _CHANCE
            )
            longest = max(n_steps / 2, min(task.trials.length(), n_steps, _N_STEPS))
            excite(task, stepped, n_steps, longest, 1.0)


def _designs(campaign: Campaign, is_final: bool) -> Designs:
    record, n_steps = campaign.record, min(campaign.horizon, _N_STEPS * (1 + is_final))
    if campaign.model().is_a_replay:  # what tells most may come late in a logged run
        n_steps = campaign.horizon
    taken, actions = without_runaways(record.log_for_models()).batch.actions, record.log.actions
    spread = spread_of(taken, actions) + 1e-6 * actions.scale
    parts = campaign.model().learned, campaign.objective(n_steps), n_steps, spread, is_final
    is_late = is_final or campaign.budget.spent > _LATE * campaign.budget.limit
    return Designs(*parts, is_late, record.rng, campaign.budget)


def _reserve(task: RealTask) -> float:
    """Return the steps to keep for the last policy: two episodes, or one if they are long."""
    total, length = task.total_steps, task.trials.length()
    if task.is_length_unknown:
        length = max(length, _FOR_TWO * total)
    return min(max(_RESERVE * total, min(2 * length, _FOR_TWO * total), length), _FOR_ONE * total)


def _size_of_levels(campaign: Campaign, challenger: Candidate) -> Array:
    """Return about the spread of the policy's own actions, and less as the budget is spent.

    While the model sees little to gain, that may be because small actions show too little.
    """
    record, actions = campaign.record, campaign.record.log.actions
    batch, start = without_runaways(record.log).batch, record.start or challenger
    policies = [policy_of(x.policy) for x in (challenger, start)]
    run, of_start = campaign.model().episodes(policies, min(campaign.horizon, _N_STEPS))
    recent, progress = (
        batch.actions[len(batch) // 2 :],
        campaign.budget.spent / campaign.budget.limit,
    )
    own, logged = (spread_of(x, actions) for x in (run.actions, recent))
    most = np.where(actions.unbounded, np.inf, actions.scale / 2)
    size = np.minimum(np.maximum(own, _FLOOR * logged), most)
    cost, cost_of_start = (batch.rewards.max() - x.rewards.mean() for x in (run, of_start))
    is_blind = cost >= _PROMISE * cost_of_start and not of_start.terminated.any()
    if is_blind and start.start == "nothing":
        size, progress = np.maximum(size, actions.scale), progress / 2
    for group in actions.groups:
        size[group] = 1.0  # only the order of a choice's levels counts
    return size * (1 - _FADING * progress)
