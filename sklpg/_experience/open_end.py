"""How long episodes may run on an environment that declares no time limit.

Such an environment may truncate its episodes itself, or never end them. Only running one tells.
"""

from dataclasses import dataclass

from .._utils import Array

DEFAULT_EPISODE_STEPS = 1000  # where episodes do not end by themselves
LONGEST_WAIT = 10_000  # steps, which an environment that never ends costs once


@dataclass
class OpenEnd:
    """What is known of a task's episodes. All the lanes of that task share it."""

    bound: int = DEFAULT_EPISODE_STEPS  # an episode that outlasts it is taken never to end
    longest: int = 0  # of all episodes, also those that were cut or are still running
    longest_ended: int = 0  # of those that the environment itself has ended
    has_truncated: bool = False  # whether the environment has, which shows how long it lets one run
    is_endless: bool = False

    def allow(self, n_steps: float) -> None:
        """Wait for about this many steps for an episode to end."""
        self.bound = int(max(min(n_steps, LONGEST_WAIT), DEFAULT_EPISODE_STEPS))

    @property
    def limit(self) -> int:
        """The step at which an episode is cut."""
        return DEFAULT_EPISODE_STEPS if self.is_endless else self.bound

    @property
    def assumed_limit(self) -> int:
        """The length that an episode may well reach, since a truncation can also be a failure."""
        return min(max(self.longest, DEFAULT_EPISODE_STEPS), self.limit)

    @property
    def horizon(self) -> int:
        """The length to plan for."""
        return min(self.longest, self.limit) if self.has_truncated else self.assumed_limit

    @property
    def is_in_doubt(self) -> bool:
        """Whether episodes have reached the default length, and none of those has ended."""
        return not self.is_endless and self.longest_ended < DEFAULT_EPISODE_STEPS <= self.longest

    @property
    def credible(self) -> int:
        """The length up to which an episode is likely to end, by those that have."""
        has_ended = self.longest_ended > DEFAULT_EPISODE_STEPS
        return 2 * self.longest_ended if has_ended else DEFAULT_EPISODE_STEPS

    def note(self, ages: Array, done: Array, terminated: Array) -> None:
        """Take note of the steps that episodes have run, and of which have just ended."""
        self.is_endless |= bool(ages[~done].max(initial=0) >= self.bound)
        self.has_truncated |= bool((done & ~terminated).any())
        self.longest = max(self.longest, int(ages.max()))
        self.longest_ended = int(ages[done].max(initial=self.longest_ended))

    def take_from(self, other: "OpenEnd") -> None:
        """Add what a worker has seen. If it waited for less, it cannot tell that none ends."""
        self.is_endless |= other.is_endless and other.bound >= self.bound
        self.has_truncated |= other.has_truncated
        self.longest = max(self.longest, other.longest)
        self.longest_ended = max(self.longest_ended, other.longest_ended)
