"""A policy's weights, by the names of its features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._parameters import COUNT
from .._policies import TunedLaw
from .._running import chain_of, leaves
from .._utils import Array
from ._display import Display, plain


@dataclass(kw_only=True, eq=False, repr=False)
class WeightsDisplay(Display):
    """A bar for each feature and output of a policy. Make one with `from_estimator`.

    Parameters
    ----------
    weights : ndarray of shape (n_outputs, n_features)
        The bars' lengths.
    feature_names, output_names : list of str
        Their names.
    xlabel : str, default="Weight"
        The axis's label.

    Attributes
    ----------
    ax_, figure_ : matplotlib Axes and Figure
        Where it was drawn.
    bars_ : list of matplotlib BarContainer
        One for each output.

    Examples
    --------
    >>> from sklpg import NPG
    >>> from sklpg.plotting import WeightsDisplay
    >>> policy = NPG(total_steps=5000).fit("CartPole-v1")
    >>> names = ["position", "speed", "angle", "spin"]
    >>> WeightsDisplay.from_estimator(policy, feature_names=names).output_names
    ['action=0', 'action=1']
    """

    weights: Array
    feature_names: list[str]
    output_names: list[str]
    xlabel: str = "Weight"

    def _draw(self, ax: Any, **kwargs: Any) -> None:
        n_outputs, n_features = self.weights.shape
        rows, height = np.arange(n_features), 0.8 / n_outputs
        self.bars_ = [
            ax.barh(rows - 0.4 + (i + 0.5) * height, weights, **{"height": height, **kwargs})
            for i, weights in enumerate(self.weights)
        ]
        ax.axvline(0, color="black", linewidth=0.8)
        ax.set_yticks(rows, list(map(plain, self.feature_names)))
        ax.set(xlabel=plain(self.xlabel), ylim=(n_features - 0.5, -0.5))
        if n_outputs > 1:
            ax.legend(self.bars_, list(map(plain, self.output_names)))

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        feature_names: Sequence[str] | None = None,
        scaled: bool = False,
        max_features: int = 20,
        ax: Any = None,
        **kwargs: Any,
    ) -> "WeightsDisplay":
        """Draw a policy's weights. With linear features they are its ``coef_``.

        Parameters
        ----------
        estimator : estimator
            A fitted estimator, Pipeline or search.
        feature_names : list of str, default=None
            A name for each component of the observation. By default, from a ``Dict`` space's keys
            or a log's columns. Transformers name their outputs after them.
        scaled : bool, default=False
            Multiply each weight by its feature's typical size in training, so that features in
            different units can be compared.
        max_features : int, default=20
            If the policy has more features than this, only those with the largest scaled weights
            are shown.
        ax : matplotlib Axes, default=None
            Where to draw.
        **kwargs : dict
            Passed to ``Axes.barh``.

        Returns
        -------
        display : WeightsDisplay
            With the data and the artists.
        """
        COUNT.check("max_features", max_features)
        observations, transformers, policy = chain_of(estimator)
        if isinstance(policy, TunedLaw):
            raise ValueError("A PID or a FunctionPolicy has no weights to draw. Print its theta_.")
        names = observations.column_names(observations.component_names(feature_names))
        names = _through(transformers, names)
        inputs = policy.terms.names(names) if policy.terms else names
        names = _through(leaves(policy.features), inputs)
        if policy.passthrough and names:
            names = inputs + names
        weights = policy.actor().coef.T
        names = names or [f"feature {i}" for i in range(weights.shape[1])]
        sizes = np.abs(weights * policy.std).max(axis=0)
        shown = np.sort(np.argsort(-sizes, kind="stable")[:max_features])
        display = cls(
            weights=(weights * policy.std if scaled else weights)[:, shown],
            feature_names=[str(names[i]) for i in shown],
            output_names=policy.actions.column_names(policy.actions.component_names()),
            xlabel="Weight times the feature's typical size" if scaled else "Weight",
        )
        return display.plot(ax, **kwargs)


def _through(transformers: list[Any], names: list[str]) -> list[str]:
    """The names of their outputs, or none if one of them cannot tell."""
    for transformer in transformers:
        has_names = hasattr(transformer, "get_feature_names_out")
        names = list(transformer.get_feature_names_out(names)) if has_names and names else []
    return names
