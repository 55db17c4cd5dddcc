"""The policy: features, whitening, and the weights on top of them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._maths import mean_and_std, reciprocal
from .._spaces import Actions, Observations, masked
from .._storage import stored
from .._utils import Array, check_size, in_blocks
from .actors import LinearActor
from .correlation import MOST_DECORRELATED, Correlation
from .distribution import Distribution
from .population import PopulationActor
from .transforms import as_function, beside_input, unit_of

# A Gaussian's deviation, in units of half the action range.
INITIAL_STD = 0.5
_LOG_STD_RANGE = np.log(1e-3), np.log(10.0)
_LARGEST_BASIS = 1024  # that is decorrelated, since the cost grows with the cube of its size
_BASIS_VARIANCE = 8.0  # of each decorrelated function; with less, a search stays in local optima


@stored("policy")
@dataclass(eq=False)
class Policy:
    """``outputs = centre + scale * (weights @ phi)``, where ``phi = [(features - mean) / std, 1]``.

    A feature with a ``std`` of 0 has not varied yet, and counts as 0. ``log_std`` is None for a
    policy without noise. Arrays are replaced and never changed, so a shallow copy is a snapshot.
    With a ``correlation``, `phi` gives decorrelated features, and `theta` holds their weights.
    """

    observations: Observations
    actions: Actions
    features: Any
    mean: Array
    std: Array
    weights: Array
    log_std: Array | None
    passthrough: bool = False  # whether the observation itself comes before the features
    frozen: bool = False  # whether whitening stays as it was first measured
    terms: Any = None  # with memory, what makes ``observations``
    masked: bool = False  # whether it was trained with masks
    correlation: Correlation | None = None

    def __post_init__(self) -> None:
        self.transform = None if self.features is None else as_function(self.features)
        if self.passthrough:
            self.transform = beside_input(self.transform)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        vars(self)["_greedy"] = None  # the cached actor

    @classmethod
    def blank(
        cls,
        observations: Observations,
        actions: Actions,
        features: Any,
        n_features: int,
        passthrough: bool = False,
    ) -> "Policy":
        """The policy of zero weights, with no noise."""
        advice = "Use fewer features."
        check_size("The number of features", n_features, "features", advice)
        check_size("The number of weights", actions.size * (n_features + 1), "weights", advice)
        weights = np.zeros((actions.size, n_features + 1))
        zeros = np.zeros(n_features)
        policy = cls(observations, actions, features, zeros, zeros, weights, None, passthrough)
        policy.set_whitening(zeros, zeros)
        return policy

    @property
    def source(self) -> Observations:
        """The observations before any memory."""
        return self.terms.source if self.terms else self.observations

    @property
    def has_memory(self) -> bool:
        return bool(self.terms)

    def check_fits(self, observations: Observations, actions: Actions) -> None:
        for own, other in (self.source, observations), (self.actions, actions):
            if not own.is_like(other):
                raise ValueError(
                    f"The policy was fitted for the space {own.space}, and not {other.space}."
                )

    def copy(self) -> "Policy":
        return replace(self)

    def doing_nothing(self) -> "Policy":
        """A copy that always takes the zero action."""
        weights, actions = np.zeros_like(self.weights), self.actions
        weights[:, -1] = actions.centred * (actions.zero - actions.centre) / actions.scale
        return replace(self, weights=weights)

    def restore(self, copy: "Policy") -> None:
        vars(self).update(vars(copy))

    @property
    def theta(self) -> Array:
        """All parameters: the weights row by row, then the log deviations if there is noise."""
        return np.append(self._own_weights(), () if self.log_std is None else self.log_std)

    @theta.setter
    def theta(self, theta: Array) -> None:
        theta = self.within_bounds(theta)
        if not np.isfinite(theta).all():
            raise FloatingPointError("The update gave NaN or inf weights. Lower step_size.")
        self.weights = self._decorrelated(theta[: self.weights.size].reshape(self.weights.shape))
        if self.log_std is not None:
            self.log_std = theta[self.weights.size :]

    def _own_weights(self) -> Array:
        """The weights on `phi`."""
        return self.weights @ self.correlation.root if self.correlation else self.weights

    def _decorrelated(self, rows: Array) -> Array:
        return rows @ self.correlation.inverse_root if self.correlation else rows

    def decorrelate(self) -> None:
        """From now on, let the whitening follow the features' correlation too, where it can."""
        if 1 < len(self.mean) <= MOST_DECORRELATED and not (self._fixed_std.any() or self.frozen):
            self.correlation = Correlation(np.eye(len(self.mean)))

    def decorrelate_basis(self, obs: Array) -> None:
        """Decorrelate features that are never whitened, such as RBFs, once and for all.

        They overlap, so a random change of their weights would mostly add a constant to the action.
        """
        unit = self.source.unit if self.features is None else unit_of(self.features)
        if unit and not self.frozen and len(self.mean) <= _LARGEST_BASIS:
            features = self.phi(obs)[:, :-1]
            self.correlation = Correlation(features.T @ features / len(obs) / _BASIS_VARIANCE)

    def within_bounds(self, theta: Array) -> Array:
        theta = np.array(theta, float)
        if not self.actions.centred:
            theta[len(self.mean) : self.weights.size : len(self.mean) + 1] = 0
        log_std = theta[self.weights.size :]
        np.minimum(np.maximum(log_std, _LOG_STD_RANGE[0]), _LOG_STD_RANGE[1], out=log_std)
        return theta

    def rows_within_bounds(self, thetas: Array) -> Array:
        return np.array([self.within_bounds(theta) for theta in thetas])

    def step_scale(self) -> Array:
        """Factors for a plain gradient step, so that a Gaussian's mean settles as it narrows."""
        scale = np.ones(self.weights.shape)
        if self.log_std is None:
            return scale.ravel()
        scale[self.actions.numeric] = np.exp(self.log_std[:, None]) / INITIAL_STD
        return np.append(scale, np.ones_like(self.log_std))

    def add_noise(self, std: float = INITIAL_STD) -> None:
        self.log_std = np.full(self.actions.n_numeric, np.log(std))

    def raw_features(self, obs: Array) -> Array:
        return self.transform(obs) if self.transform else obs

    def phi(self, obs: Array, adapt: bool = False) -> Array:
        """Whitened features and a constant. With ``adapt``, whitening first follows ``obs``."""
        raw = self.raw_features(obs)
        if adapt and self.correlation and self.std.any():
            centred = raw - self.mean
            self.follow_moments(centred.mean(axis=0), centred.T @ centred / len(raw), 0.5)
        elif adapt and self.adapts:
            self.follow(*mean_and_std(raw))
        phi = np.empty((len(raw), len(self.mean) + 1), order="F" if raw.shape[1] < 16 else "C")
        np.multiply(
            raw - self.mean if self.mean.any() else raw, reciprocal(self.std), out=phi[:, :-1]
        )
        phi[:, -1] = self.actions.centred
        return self._decorrelated(phi)

    def distribution(self, obs: Array, adapt: bool = False, masks: Any = None) -> Distribution:
        phi = self.phi(obs, adapt)
        return Distribution(self.actions, phi, self.theta, masks if self.masked else None)

    def log_prob(self, batch: Any, deterministic: bool = False) -> Array:
        """Of a batch's actions, a block of rows at a time so that memory stays small."""

        def block(x: Array, a: Array, masks: Any = None) -> Array:
            if not deterministic:
                return self.distribution(x, masks=masks).log_prob(a)
            chosen = self.actions.taken(masked(self.actor().outputs(x), masks))
            return np.where((chosen == a).all(axis=1), 0.0, -np.inf)

        columns = batch.obs, batch.actions, *([batch.masks] if self.masked else [])
        return in_blocks(block, len(self.mean) + self.actions.size, *columns)

    def follow(self, mean: Array, std: Array, rate: float = 0.5) -> None:
        """Move the whitening part of the way to new statistics, and keep what the policy does."""
        mean, std = self._about_origin(mean, std)
        known, rate = self.std > 0, 0.0 if self.frozen else rate
        mean = np.where(known, self.mean + rate * (mean - self.mean), mean)
        # A geometric mean forgets an early blow-up within a few batches.
        std = np.where(
            known, self.std ** (1 - rate) * np.where(std > 0, std, self.std) ** rate, std
        )
        self._rewhiten(*self._allowed(mean, std))

    def follow_moments(self, offset: Array, moments: Array, rate: float) -> None:
        """`follow`, from the first and second moments of the features about ``mean``."""
        squares = np.diag(moments) if self.correlation else moments
        variance = squares - offset**2
        std = np.sqrt(np.where(variance > 1e-12 * squares, variance, 0))
        if not self.correlation or self.frozen:
            return self.follow(self.mean + offset, std, rate)
        unit, known = reciprocal(self.std), self.std > 0
        self.correlation, factors = self.correlation.following(moments * np.outer(unit, unit), rate)
        mean = self.mean + np.where(known, rate, 1.0) * offset
        mean, std = self._about_origin(mean, std)
        return self._rewhiten(mean, np.where(known, factors * self.std, std))

    def _rewhiten(self, mean: Array, std: Array) -> None:
        slopes, bias = self.weights[:, :-1] * reciprocal(self.std), self.weights[:, -1]
        self.weights = np.column_stack([slopes * std, bias + slopes @ (mean - self.mean)])
        self.mean, self.std = mean, std

    def theta_for(self, other: "Policy") -> Array:
        """The parameters that do what this policy does, under another's whitening."""
        moved = replace(self, frozen=False, correlation=other.correlation)
        if self.adapts:
            moved.follow(other.mean, other.std, rate=1.0)
        return moved.theta

    def set_whitening(self, mean: Array, std: Array) -> None:
        """Take new statistics, and leave the weights as they are."""
        self.mean, self.std = self._allowed(mean, std)

    def _allowed(self, mean: Array, std: Array) -> tuple[Array, Array]:
        (mean, std), fixed = self._about_origin(mean, std), self._fixed_std
        return np.where(fixed > 0, 0.0, mean), np.where(fixed > 0, fixed, std)

    def _about_origin(self, mean: Array, std: Array) -> tuple[Array, Array]:
        """Without an intercept, features are scaled and not shifted."""
        return (mean, std) if self.actions.centred else (0 * mean, np.hypot(mean, std))

    @property
    def _fixed_std(self) -> Array:
        # Whitening would magnify the indicators of rare states, and bumps that are seldom visited.
        if self.features is None:
            return self.observations.fixed_std
        raw = self.observations.fixed_std[: None if self.passthrough else 0]
        return np.append(raw, np.full(len(self.mean) - len(raw), unit_of(self.features)))

    @property
    def adapts(self) -> bool:
        """Whether any feature is whitened by its statistics."""
        return not self._fixed_std.all()

    def unwhitened(self, weights: Array) -> tuple[Array, Array]:
        """Slopes and intercepts from raw features to the action space's units."""
        slopes = weights[..., :-1] * reciprocal(self.std) * self.actions.scale[:, None]
        bias = self.actions.centre + self.actions.centred * self.actions.scale * weights[..., -1]
        return slopes, bias - slopes @ self.mean

    def whitened(self, slopes: Array, intercept: Array) -> Array:
        """Undo `unwhitened`."""
        bias = intercept + slopes @ self.mean - self.actions.centre
        return np.column_stack([slopes * self.std, bias]) / self.actions.scale[:, None]

    @property
    def mean_outputs(self) -> Array:
        """The numbers at the features' mean, in units where their range is [-1, 1]."""
        return self.weights[self.actions.numeric, -1]

    def keep_within_reach(self, reach: float) -> None:
        """Keep bounded `mean_outputs` within ``reach`` of their own deviations from the range."""
        slopes, bias = self.weights[:, :-1], self.weights[:, -1]
        bounded = np.isfinite(self.actions.low) & ~self.actions.unbounded
        deviations = np.linalg.norm(self._own_weights()[:, :-1], axis=1)
        limit = np.where(bounded, 1 + reach * deviations, np.inf)
        self.weights = np.column_stack([slopes, np.clip(bias, -limit, limit)])

    def population(self, thetas: Array) -> Any:
        """The actor that runs a row of ``thetas`` in each episode."""
        weights = self._decorrelated(thetas.reshape(-1, *self.weights.shape))
        centre = self.mean if self.adapts else None
        return PopulationActor(
            self.transform, *self.unwhitened(weights), centre, self.correlation is not None
        )

    def actor(self, noisy: bool = False) -> LinearActor:
        greedy = vars(self)["_greedy"]
        if greedy is None:
            slopes, bias = self.unwhitened(self.weights)
            greedy = LinearActor(self.actions, self.transform, slopes.T.copy(), bias)
            vars(self)["_greedy"] = greedy
        if not noisy or self.log_std is None:
            return greedy
        return replace(greedy, std=np.exp(self.log_std) * self.actions.scale[self.actions.numeric])
