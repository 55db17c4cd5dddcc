"""A model's action masks."""

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

from .._maths import mean_and_std, whiten
from .._utils import Array


class NearestMasks:
    """Gives each state the mask of the nearest logged observation."""

    def __init__(self, visited: Array, masks: Array) -> None:
        self.mean, self.std = mean_and_std(visited)
        # Discrete states repeat, so most are found here and need no search.
        self.rows = {obs.tobytes(): row for row, obs in enumerate(visited)}
        self.distinct = np.array(list(self.rows.values()))
        self.points, self.masks = whiten(visited[self.distinct], self.mean, self.std), masks

    def __call__(self, states: Array) -> Array:
        seen = states[:, : len(self.mean)]
        rows = np.array([self.rows.get(obs.tobytes(), -1) for obs in seen])
        if (is_new := rows < 0).any():
            points = whiten(seen[is_new], self.mean, self.std)
            rows[is_new] = self.distinct[pairwise_distances_argmin(points, self.points)]
        return self.masks[rows]
