"""Where a search starts, for the methods that judge a policy by whole returns."""

from dataclasses import replace

import numpy as np

from .._maths import mean_and_std
from .._models.rewards import rewards_are_dense
from .._policies import Policy
from .._training import Learner, State
from .._utils import Array, draw_seeds

_N_SCENARIOS = 3  # a move of the operating point must pay in all of them


def rewards_guide(learner: Learner) -> bool:
    steps, policy = learner.experience.surveyed, learner.policy
    if learner.published or steps is None or not policy.adapts:
        return False
    return rewards_are_dense(steps, policy.actions)


class ScaledLearner(Learner):
    """Suits its search to the plant, if dense rewards guide it.

    A return is one number, so the weights with the largest effect on it hide the effect of the
    others. Two causes are removed: a constant offset of the actions, and correlated features.
    """

    survey_steps, decorrelates_signals = 1024, True
    is_guided = State(rewards_guide)

    def start(self) -> None:
        super().start()
        if not self.is_guided:
            return
        if not self.policy.weights.any() and self.policy.actions.centred:
            self._find_operating_point(self.policy)
        if self.decorrelates_signals:
            self.policy.decorrelate()

    def episodes_so_far(self) -> float:
        return self.training.n_steps / self.experience.typical_length

    def _find_operating_point(self, policy: Policy) -> None:
        """A compass search for the best constant action. The middle of a range is only a guess."""
        experience, actions = self.experience, policy.actions
        if actions.groups or experience.surveyed.terminated.any():  # or it would seek a quick end
            return
        seeds, moves = draw_seeds(self.rng, _N_SCENARIOS), np.eye(actions.size)
        allowed = self.total_steps / 15 / experience.horizon / _N_SCENARIOS / (2 * actions.size + 1)
        level, size = np.zeros(actions.size), 0.5
        for _ in range(min(int(allowed), 4)):
            if experience.budget.is_late:
                break
            tried = np.vstack([level, level + size * moves, level - size * moves]).clip(-1, 1)
            returns = self._returns_of_constants(tried, seeds)
            pays = (returns[1:] > returns[0]).all(axis=1)
            if not (pays.any() or level.any()):
                return
            level, size = (level + pays @ (tried[1:] - level)).clip(-1, 1), size / 2
        policy.weights = np.column_stack([policy.weights[:, :-1], level])
        if level.any():
            actor = replace(policy.actor(), std=0.25 * actions.scale, hold=5.0)
            obs = experience.survey(actor, len(experience.surveyed), self.rng)
            policy.follow(*mean_and_std(policy.raw_features(obs)), rate=1.0)

    def _returns_of_constants(self, levels: Array, seeds: Array) -> Array:
        weights = np.zeros((len(levels) * len(seeds), *self.policy.weights.shape))
        weights[..., -1] = np.repeat(levels, len(seeds), axis=0)
        actor = self.policy.population(weights)
        outcome = self.experience.episodes(actor, np.tile(seeds, len(levels)), training=False)
        return outcome.returns.reshape(len(levels), -1)
