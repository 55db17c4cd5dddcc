"""Base of the methods that explore with noise in their actions, and have no critic."""

from dataclasses import dataclass, replace

import numpy as np

from .._experience import Batch
from .._policies import Act, Actor
from .._training import Parameter
from .._utils import Array
from .action_noise import ActionLearner, collect_episodes, default_std
from .scales import ScaledLearner

_GUIDED_STD = 0.25  # in half ranges; more would hide the policy's own effect on a return


def episode_std(learner: ScaledLearner) -> float:
    return min(default_std(learner), _GUIDED_STD) if learner.is_guided else default_std(learner)


@dataclass
class _WithOwnNoise(Actor):
    """Episodes that share a seed still draw different actions, however they are grouped."""

    actor: Actor
    first_episode: int = 0

    def part(self, episodes: Array) -> "_WithOwnNoise":
        return replace(self, first_episode=int(episodes[0]))

    def start(self, n_lanes: int, rng: np.random.Generator) -> Act:
        own = np.random.default_rng([int(rng.integers(2**63)), self.first_episode])
        return self.actor.start(n_lanes, own)

    def gains(self) -> Array | None:
        return self.actor.gains()


class EpisodeLearner(ScaledLearner, ActionLearner):
    """Samples whole episodes. Those that share a seed differ only by the policy's own noise."""

    initial_std = Parameter(auto=episode_std, first_only=True)

    @property
    def can_share_seeds(self) -> bool:
        return self.is_guided and self.experience.takes_seeds

    def episodes(self, n_episodes: int, per_seed: int = 1) -> Batch:
        return collect_episodes(self, n_episodes, _WithOwnNoise(self.actor()), per_seed)
