"""The proposers that train estimators on the model."""

import math
from collections.abc import Sequence
from copy import deepcopy
from types import SimpleNamespace
from typing import Any

import numpy as np
from sklearn.utils import get_tags

from .._algorithms.npg import NPG
from .._declared import differ
from .._judge import Candidate
from .._judge.judge import estimate
from .._models.model import actor_of
from .._policies import Policy, RandomActor
from .._policies.memory import Memory, Terms, as_memory
from .._predictor import policy_of
from .campaign import Campaign
from .experiments import HALVING_RUNS, MANY_STARTS, Stepped, run_briefly
from .probes import most_telling_change
from .proposer import ModelProposer, Turn, is_stuck_at_start
from .recipes import (
    candidate_of,
    for_any_task,
    from_the_start,
    name_of,
    numbered,
    starting_from,
    with_own_settings,
)
from .stability import mark_divergence
from .training import follows_gradients, searches_by_returns, train, train_to_explore, uses_windows

_N_ROUNDS, _SHORTEST_ROUND = 18, 400  # in a whole budget, at most; and the steps of one, at least
_EFFORT_OF_A_ROUND = 1.5  # times the usual training, since real steps are scarce where rounds run
_TRIAL_SHARE = 0.25  # of a turn with rounds, in which its policy is then tried
_HOLD = 3.0  # steps for which a round's noise lasts, since that moves a plant further
_LEAST_NOISE = 0.1  # of half the range of an action
# Above this error of a model, a policy's own actions vary too little to show what they do.
_NOISY = 0.2


class OnModel(ModelProposer):
    """Estimators train on the model, and the best of them on that model is proposed.

    One that loses sits out twice as many turns as it did the last time. They all stand aside for
    any of the proposers that it ``defers_to``, if that suits the model. Any ``rivals`` that suit it
    compete with them.
    """

    def __init__(
        self,
        recipes: list[Any],
        defers_to: Sequence[ModelProposer] = (),
        rivals: Sequence[ModelProposer] = (),
    ) -> None:
        self.recipes, self.defers_to, self.rivals = recipes, defers_to, rivals
        self.names = numbered(map(name_of, recipes))
        self.id = f"Dyna({', '.join(dict.fromkeys(type(x).__name__ for x in recipes))})"

    def suits(self, campaign: Campaign) -> bool:
        return not any(x.suits(campaign) for x in self.defers_to)

    def first_doubt(self, campaign: Campaign) -> float:
        """A model that has misled the others is likely to mislead it too."""
        of_others = (campaign.record.entry(x.id).error for x in self.defers_to)
        return max([super().first_doubt(campaign), *of_others])

    def check(self, envs: Any) -> None:
        has = dict.fromkeys(("has_simulator", "has_gradients", "takes_seeds"), True)
        for recipe in self.recipes:  # only what no model would allow is refused
            model: Any = SimpleNamespace(actions=envs.actions, log=None, terms=recipe.memory, **has)
            get_tags(recipe).task_tags.check(recipe, model)

    def plan(self, campaign: Campaign) -> Turn:
        turn, length = super().plan(campaign), campaign.task.trials.length()
        if campaign.should_explore():
            return turn._replace(n_trial_steps=min(max(turn.n_steps / 2, length), turn.n_steps))
        if self._learner_recipe(campaign) and not campaign.must_be_safe:
            n_trial_steps = max(_TRIAL_SHARE * turn.n_steps, length)
            if (turn.n_steps - n_trial_steps) > _steps_of_a_round(campaign) / 2:
                return turn._replace(n_trial_steps=n_trial_steps)
            return turn
        is_noisy = campaign.model().error > _NOISY and campaign.recipe.cost_limit is None
        has_room = not turn.is_last and turn.n_steps >= 2 * length
        return turn._replace(n_trial_steps=turn.n_steps / 2) if is_noisy and has_room else turn

    def propose(self, campaign: Campaign, turn: Turn) -> Candidate:
        if campaign.should_explore():
            recipe = next((x for x in self.recipes if not follows_gradients(x)), None)
            recipe = recipe or _by_samples(self.recipes[0])
            train_to_explore(estimator := from_the_start(recipe, campaign), campaign)
            return self._candidate(estimator, recipe, campaign)
        self._run_rounds(campaign, turn.n_steps - turn.n_trial_steps)
        trained = self._compete(
            campaign, effort=2.0 if turn.is_last and (campaign.task or campaign.is_on_logs) else 1.0
        )
        trained += [x.propose(campaign, turn) for x in self.rivals if x.suits(campaign)]
        if turn.is_last and not campaign.is_half_time:
            mark_divergence(campaign, trained)
        best = campaign.judge.choose(trained)
        return most_telling_change(campaign, self.id) if _is_a_repeat(best, campaign) else best

    def experiment(self, campaign: Campaign, challenger: Candidate, turn: Turn) -> None:
        task, n_steps = campaign.task, turn.n_steps - turn.n_trial_steps
        if campaign.should_explore():  # a reward may wait near a start, which a policy rushes from
            run_briefly(task, RandomActor(task.envs.actions), n_steps)
        elif n_steps and not self._learner_recipe(campaign):  # whose rounds have taken these steps
            _run_with_noise(campaign, policy_of(challenger.policy), n_steps, 1.0, HALVING_RUNS)

    def _compete(self, campaign: Campaign, effort: float) -> list[Candidate]:
        """Train the recipes whose turn it is, until one of them should meet the target."""
        entry, judge, best = campaign.record.entry(self.id), campaign.judge, campaign.record.leader
        campaign.forecast([best])
        least, trained = min(entry.waits.get(x, 0) for x in self.names), dict[str, Candidate]()
        has_slopes = campaign.model().has_gradients or not campaign.record.log.actions.groups
        for name, recipe in zip(self.names, self.recipes):
            if recipe is self._learner_recipe(campaign):
                estimator = deepcopy(self._go_on_learning(campaign, effort))
            elif entry.waits.get(name, 0) > least:
                entry.waits[name] -= least + 1
                continue
            else:
                recipe = (
                    _by_samples(recipe) if follows_gradients(recipe) and not has_slopes else recipe
                )
                estimator = from_the_start(recipe, campaign)
                # A local search is at its best from a working policy, but may be stuck near it.
                may_polish = entry.losses.get(name, 0) % 2 == 0 and not best.start
                if may_polish and _can_polish(estimator, best.policy):
                    starting_from(estimator, best.policy)
                train(estimator, campaign, effort)
            trained[name] = self._candidate(estimator, recipe, campaign)
            best = judge.choose([best, trained[name]])
            if campaign.is_half_time or _is_enough(trained[name], campaign):
                break
        winner = judge.choose(list(trained.values()))
        for name, candidate in trained.items():
            entry.losses[name] = 0 if candidate is best else entry.losses.get(name, 0) + 1
            entry.waits[name] = 0 if candidate is winner else 2 ** entry.losses[name] - 1
        return list(trained.values())

    def _candidate(self, fitted: Any, recipe: Any, campaign: Campaign) -> Candidate:
        estimator = for_any_task(with_own_settings(fitted, recipe), campaign)
        campaign.forecast([candidate := candidate_of(estimator, self.id, from_a_model=True)])
        return candidate

    def _learner_recipe(self, campaign: Campaign) -> Any:
        """Return the recipe that goes on from one version of the networks to the next, if any."""
        return next((x for x in self.recipes[::-1] if uses_windows(x, campaign.model())), None)

    def _go_on_learning(self, campaign: Campaign, effort: float) -> Any:
        """Train that recipe's estimator some more. It keeps its critic."""
        entry, recipe = campaign.record.entry(self.id), self._learner_recipe(campaign)
        learner = deepcopy(entry.learner) or from_the_start(recipe, campaign)
        train(learner.set_params(warm_start=True, total_steps=recipe.total_steps), campaign, effort)
        entry.learner = learner.set_params(initial_policy=None)
        return learner

    def _run_rounds(self, campaign: Campaign, n_steps: float) -> None:
        """Alternate between training and noisy experiments, of which networks need many."""
        n_rounds = round(n_steps / _steps_of_a_round(campaign))
        for _ in range(n_rounds):
            if campaign.is_half_time or not self._learner_recipe(campaign):
                break
            policy = policy_of(self._go_on_learning(campaign, _EFFORT_OF_A_ROUND))
            _run_with_noise(campaign, policy, n_steps / n_rounds, _HOLD, MANY_STARTS)


class OnNetworks(OnModel):
    """For estimators that are worth training only on a model that is made of networks."""

    def suits(self, campaign: Campaign) -> bool:
        model = campaign.latest_model
        if not (model and model.needs_windows) or campaign.should_explore():
            return False
        batch = campaign.record.log.batch  # a reward that is the same at each step has no slope
        return bool(np.ptp(batch.rewards[~batch.terminated])) and not is_stuck_at_start(campaign)


def _run_with_noise(
    campaign: Campaign, policy: Policy, n_steps: float, hold: float, shares: Sequence[float]
) -> None:
    """Each run takes its share of the steps. The noise has half the latest actions' spread."""
    taken = campaign.record.log.batch.actions[-math.ceil(n_steps) :]
    actor = Stepped.around(actor_of(policy), policy.actions, taken, hold, least=_LEAST_NOISE)
    for share in shares:
        run_briefly(campaign.task, actor, share * n_steps, 1)


def _steps_of_a_round(campaign: Campaign) -> float:
    return max(campaign.budget.limit / _N_ROUNDS, _SHORTEST_ROUND)


def _is_enough(candidate: Candidate, campaign: Campaign) -> bool:
    """Tell whether it should meet the target, unless a model has promised that before."""
    target, judge = campaign.judge.target, campaign.judge
    if target is None or campaign.chooses_memory or judge.excess(candidate):
        return False
    has_promised = any(x >= target for x in campaign.record.history["expected_return"])
    return not has_promised and estimate(candidate) >= target


def _is_a_repeat(candidate: Candidate, campaign: Campaign) -> bool:
    """Tell whether these numbers of the user's law have run already, and so would teach little."""
    if candidate.policy.policy is None or campaign.is_on_logs:
        return False
    have_run = (x.policy.theta_ for x in campaign.record.contenders if len(x.results))
    return any(np.allclose(candidate.policy.theta_, x) for x in have_run)


def _by_samples(recipe: Any) -> NPG:
    """Return what stands in for SVG where there are no gradients to follow."""
    shared = "features memory fit_intercept initial_policy mask_actions random_state"
    return NPG(**{name: getattr(recipe, name) for name in shared.split()})


def _can_polish(estimator: Any, fitted: Any) -> bool:
    """Tell whether it needs no noise in its actions, and can take the policy over exactly."""
    is_alike = not any(
        differ(getattr(estimator, x), getattr(fitted, x)) for x in ("features", "fit_intercept")
    )
    is_alike &= (estimator.policy is None) == (fitted.policy is None)
    if estimator.features == "linear" and estimator.policy is None:
        policy = policy_of(fitted)
        terms = Terms(as_memory(estimator.memory) or Memory(), policy.source, policy.actions)
        is_alike &= not policy.terms or set(policy.terms.roles) <= set(terms.roles)
    else:
        is_alike &= not differ(estimator.memory, fitted.memory)
    return is_alike and (searches_by_returns(estimator) or follows_gradients(estimator))
