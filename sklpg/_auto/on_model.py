"""The proposer that trains on a model of the record."""

from copy import deepcopy
from functools import partial
from types import SimpleNamespace
from typing import Any

from sklearn.base import clone
from sklearn.utils import get_tags

from .._algorithms.npg import NPG
from .._declared import differ
from .._judge import Candidate
from .._judge.judge import estimate
from .._models.simulator import dead_time_of, has_networks
from .._policies.memory import Memory, Terms, as_memory
from .._predictor import policy_of
from ..simulators._simulator import scenarios_of
from .campaign import Campaign
from .finishing import Finisher, may_be_the_result
from .on_compiled import designed, suits
from .probes import needs_a_probe, probe
from .pruning import with_fewest_sums
from .recipes import (
    candidate_of,
    for_any_task,
    from_the_start,
    name_of,
    starting_from,
    with_own_settings,
)
from .safe_trials import within_the_evidence
from .training import (
    follows_gradients,
    searches_by_returns,
    train,
    train_to_explore,
    trains_in_windows,
)


class OnModel:
    """Estimators train on the model, and the best of them on that model is proposed.

    One that loses sits out twice as many turns as it did the last time. The last one that follows
    gradients never does: it has the most terms, and so the most to gain from a better model.
    """

    def __init__(self, recipes: list[Any]) -> None:
        self.recipes, self.name = recipes, f"Dyna({', '.join(map(name_of, recipes))})"

    def propose(self, campaign: Campaign, effort: float = 1.0, is_last: bool = True) -> Candidate:
        """The policy to try. ``is_last`` says that no other may follow, so it must be finished."""
        if needs_a_probe(campaign):
            return probe(campaign, self.name)
        best = self.best_guess(campaign, effort, 0.0, is_last)
        return within_the_evidence(campaign, best) if campaign.must_be_safe else best

    def best_guess(
        self, campaign: Campaign, effort: float, caution: float, is_last: bool
    ) -> Candidate:
        """``caution`` is the penalty for steps that the data do not support."""
        if not caution and campaign.should_explore():
            recipe = next((x for x in self.recipes if not follows_gradients(x)), None)
            recipe = recipe or _by_samples(self.recipes[0])
            train_to_explore(estimator := from_the_start(recipe, campaign), campaign)
            return self._candidate(estimator, recipe, campaign)
        entry, n = campaign.record.entry(self.name), len(self.recipes)
        entry.losses, entry.waits = entry.losses or [0] * n, entry.waits or [0] * n
        best, trained = campaign.record.leader, dict[int, Candidate]()
        campaign.forecast([best])
        recipes = self.suited(campaign)
        least = min(entry.waits[i] for i in recipes)
        fullest = max((i for i in recipes if follows_gradients(recipes[i])), default=None)
        for i, recipe in recipes.items():
            if entry.waits[i] > least and i != fullest:
                entry.waits[i] -= least + 1
                continue
            if recipe is self.student(campaign):
                estimator = deepcopy(self.study(campaign, effort))
            else:
                estimator = from_the_start(recipe, campaign)
                # A local search is at its best from a working policy, but may be stuck near it.
                may_polish = entry.losses[i] % 2 == 0 and not best.start
                if may_polish and _can_polish(estimator, best.policy):
                    starting_from(estimator, best.policy)
                train(estimator, campaign, effort, caution)
            trained[i] = self._candidate(estimator, recipe, campaign)
            best = campaign.judge.choose([best, trained[i]])
            if campaign.is_half_time or self.is_enough(trained[i], campaign):
                break
        winner = campaign.judge.choose(list(trained.values()))
        for i, candidate in trained.items():
            entry.losses[i] = 0 if candidate is best else entry.losses[i] + 1
            entry.waits[i] = 0 if candidate is winner else 2 ** entry.losses[i] - 1
        if may_be_the_result(campaign, winner, is_last):
            recipe = next(recipes[i] for i in trained if trained[i] is winner)
            as_candidate = partial(self._candidate, campaign=campaign)
            return Finisher(campaign, recipe, caution, as_candidate).finish(
                winner, [*trained.values()]
            )
        return with_fewest_sums(campaign, winner) if campaign.chooses_memory else winner

    def searches_compiled(self, campaign: Campaign) -> bool:
        """Tell whether it designs a controller on the compiled loop, in the estimators' place."""
        return False

    def is_enough(self, candidate: Candidate, campaign: Campaign) -> bool:
        """Whether it should meet the target, unless a model has promised that before."""
        target, judge = campaign.judge.target, campaign.judge
        if target is None or campaign.chooses_memory or judge.excess(candidate):
            return False
        has_promised = any(x >= target for x in campaign.record.history["expected_return"])
        return not has_promised and estimate(candidate) >= target

    def _candidate(self, fitted: Any, recipe: Any, campaign: Campaign) -> Candidate:
        """With its forecast."""
        estimator = for_any_task(with_own_settings(fitted, recipe), campaign)
        campaign.forecast([candidate := candidate_of(estimator, self.name)])
        return candidate

    def student(self, campaign: Campaign) -> Any:
        """The recipe that goes on learning from one version of the networks to the next, if any."""
        model = campaign.model()
        return next((x for x in self.recipes[::-1] if trains_in_windows(x, model)), None)

    def study(self, campaign: Campaign, effort: float = 1.0) -> Any:
        """Train the student some more. It keeps its critic."""
        entry, recipe = campaign.record.entry(self.name), self.student(campaign)
        learner = deepcopy(entry.learner) or from_the_start(recipe, campaign)
        learner.set_params(warm_start=True, total_steps=recipe.total_steps)
        train(learner, campaign, effort, 0.0)
        entry.learner = learner.set_params(initial_policy=None)
        return learner

    def suited(self, campaign: Campaign) -> dict[int, Any]:
        """The recipes that may train on the present model, by their number."""
        can_dim = scenarios_of(campaign.model()) or not campaign.record.log.actions.groups
        return {
            i: x if can_dim or not follows_gradients(x) else _by_samples(x)
            for i, x in enumerate(self.recipes)
        }

    def check(self, actions: Any) -> None:
        """Refuse now, before any real step, what no model would let a recipe do."""
        has = dict.fromkeys(("has_simulator", "has_gradients", "takes_seeds"), True)
        for recipe in self.recipes:
            model: Any = SimpleNamespace(actions=actions, log=None, terms=recipe.memory, **has)
            get_tags(recipe).task_tags.check(recipe, model)


class OnAnyModel(OnModel):
    """For the portfolio, whose rows are meant for different kinds of model."""

    def __init__(self, recipes: list[Any]) -> None:
        super().__init__(recipes)
        self.name = f"Dyna({', '.join(dict.fromkeys(type(x).__name__ for x in recipes))})"

    def searches_compiled(self, campaign: Campaign) -> bool:
        return suits(campaign, self.name)

    def best_guess(
        self, campaign: Campaign, effort: float, caution: float, is_last: bool
    ) -> Candidate:
        # A design ignores caution, and so often goes further than a fit on logs can accept.
        if not caution and self.searches_compiled(campaign):
            return designed(campaign, self.name, is_last)
        return super().best_guess(campaign, effort, caution, is_last)

    def suited(self, campaign: Campaign) -> dict[int, Any]:
        """Gradients, if the model has them. On the linear model, the policies are linear too.

        The other estimators join if SVG has not beaten the start, or if actions are on or off.
        """
        model, record = campaign.model(), campaign.record
        if self.student(campaign):
            return {i: x for i, x in enumerate(self.recipes) if trains_in_windows(x, model)}
        by_gradients = bool(scenarios_of(model)) and not has_networks(model)
        by_gradients &= any(map(follows_gradients, self.recipes))
        has_failed = record.leader.start and record.entry(self.name).since_gain
        by_samples = bool(not by_gradients or has_failed or record.log.actions.groups)
        dead_time = dead_time_of(model)
        return {
            i: _covering(x, dead_time, record.leader.policy) if campaign.chooses_memory else x
            for i, x in enumerate(self.recipes)
            if (by_gradients and x.features == "linear" if follows_gradients(x) else by_samples)
        }


def _covering(recipe: Any, dead_time: int, leader: Any) -> Any:
    """If it remembers actions, with those that are still on their way, and the leader's."""
    own, leaders = (getattr(x.memory, "n_actions", 0) for x in (recipe, leader))
    return (
        clone(recipe).set_params(memory__n_actions=max(own + dead_time, leaders)) if own else recipe
    )


def _by_samples(recipe: Any) -> NPG:
    """What stands in for SVG where there are no gradients to follow."""
    shared = "features memory fit_intercept initial_policy mask_actions random_state"
    return NPG(**{name: getattr(recipe, name) for name in shared.split()})


def _can_polish(estimator: Any, fitted: Any) -> bool:
    """Whether it needs no noise in its actions, and can take the fitted policy over exactly."""
    is_alike = not any(
        differ(getattr(estimator, x), getattr(fitted, x)) for x in ("features", "fit_intercept")
    )
    is_alike &= (estimator.policy is None) == (fitted.policy is None)
    if estimator.features == "linear" and estimator.policy is None:
        policy = policy_of(fitted)
        own = as_memory(estimator.memory)
        terms = Terms(own or Memory(), policy.source, policy.actions)
        is_alike &= not policy.terms or set(policy.terms.roles) <= set(terms.roles)
    else:
        is_alike &= not differ(estimator.memory, fitted.memory)
    return is_alike and (searches_by_returns(estimator) or follows_gradients(estimator))
