"""The count of environment steps, and the clock."""

import math
from dataclasses import dataclass
from time import perf_counter


class OutOfBudget(Exception):
    """The next step would pass the limit on steps or on time."""


@dataclass
class Budget:
    """Steps spent and allowed, and a deadline on the `perf_counter` clock."""

    limit: float = math.inf
    deadline: float = math.inf
    spent: int = 0

    @property
    def left(self) -> float:
        return self.limit - self.spent

    def spend(self, steps: int) -> None:
        if self.spent + steps > self.limit or perf_counter() > self.deadline:
            raise OutOfBudget
        self.spent += steps
