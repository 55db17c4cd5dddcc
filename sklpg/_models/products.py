"""The products of a regression's inputs."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._storage import stored
from .._utils import Array
from .frames import Frame

DEGREE = 3  # the most factors in a product


@stored("products")
@dataclass(eq=False)
class Products:
    """Products of whitened inputs.

    Each factor is clipped to its logged range, so that the model is linear beyond that range.
    """

    columns: Array  # of the inputs, one for each factor
    centre: Array
    scale: Array
    bounds: Array  # of the whitened factors
    indices: Array  # a row of DEGREE factors for each product, where -1 stands for the number 1
    frame: Frame | None = None  # it adds factors, from the first ones: the angle and the actions

    def __len__(self) -> int:
        return len(self.indices)

    def factors(self, x: Array) -> Array:
        whitened = (x[..., self.columns] - self.centre) * self.scale
        factors = [np.minimum(np.maximum(whitened, self.bounds[0]), self.bounds[1])]
        if self.frame:
            actions = whitened[..., 1 : 1 + len(self.frame.axes) // 2]
            factors.append(self.frame(whitened[..., 0], actions))
        return np.concatenate([*factors, np.ones((*x.shape[:-1], 1))], axis=-1)

    def __call__(self, x: Array) -> Array:
        return self.factors(x)[..., self.indices].prod(axis=-1)

    def pull_back(self, x: Array, by_products: Array) -> Array:
        """Turn derivatives by the products into derivatives by the inputs of ``columns``."""
        factors = self.factors(x)
        each, eye = factors[..., self.indices], np.eye(factors.shape[-1])
        others = np.roll(each, 1, axis=-1) * np.roll(each, 2, axis=-1) * by_products[..., None]
        slopes = others.reshape(*others.shape[:-2], -1) @ eye[self.indices.ravel()]
        is_inside = (self.bounds[0] < factors[..., :-1]) & (factors[..., :-1] < self.bounds[1])
        return slopes[..., :-1] * is_inside * self.scale

    def without(self, is_barred: Array) -> "Products":
        """Return the products that read none of these inputs."""
        if self.frame:
            return self
        return self.keeping(~np.append(is_barred[self.columns], False)[self.indices].any(axis=1))

    def keeping(self, rows: Any) -> "Products":
        """Return some of the products, with only the factors that they use."""
        indices = self.indices[rows]
        if self.frame:
            return replace(self, indices=indices)
        used = np.unique(indices[indices >= 0])
        parts = self.columns[used], self.centre[used], self.scale[used], self.bounds[:, used]
        return Products(*parts, np.where(indices < 0, -1, used.searchsorted(indices)))
