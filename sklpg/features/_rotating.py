"""Features for actions in a frame that turns with an observed angle."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np

from .._parameters import SIZE, Positive, Rule, check_parameters
from .._policies import Transform
from .._policies.transforms import turning_of
from .._utils import Array
from ._step import ObservationTransformer

_COLUMN = Rule(
    "the position of a column, from 0, or its name", lambda x: SIZE.accepts(x) or isinstance(x, str)
)
_N_SAMPLES = 8  # Nothing is learned from them. They only show the columns.


@dataclass(eq=False, repr=False)
class RotatingFeatures(ObservationTransformer):
    """The input and a constant, times the cosine and the sine of an angle in the input.

    They suit a plant whose actions act in a frame that turns with an observed angle. For example, a
    three-phase motor is controlled in d-q coordinates, and the controller's output is then turned
    into phase voltages. A linear controller followed by that rotation is linear in these features.

    For a row ``x`` of ``n`` columns and ``phi = 2 * pi * x[angle] / period``, the ``2 * (n + 1)``
    features are ``cos(phi) * x``, ``cos(phi)``, ``sin(phi) * x`` and ``sin(phi)``, in this order.
    The input is not standardised, and ``fit`` learns nothing but its columns.

    Parameters
    ----------
    angle : int or str
        The position or the name of the column that holds the angle. As the ``features`` of an
        estimator with ``memory``, the columns are the memory's terms.
    period : float, default=2*pi
        The size of a full turn in that column's units, such as 360 for degrees, or 2 for an angle
        that is scaled to lie between -1 and 1.

    Attributes
    ----------
    angle_ : int
        The position of the column that holds the angle.
    frequency_ : float
        ``2 * pi / period``, the radians in one unit of that column.
    input_names_ : list of str
        The names of the input's columns. Columns without names are called ``x0``, ``x1`` and so on.

    Examples
    --------
    >>> from sklpg.features import RotatingFeatures
    >>> features = RotatingFeatures(angle=1, period=360)
    >>> features.fit_transform([[2.0, 60.0]]).round(2).tolist()
    [[1.0, 30.0, 0.5, 1.73, 51.96, 0.87]]
    >>> features.get_feature_names_out(["i", "a"]).tolist()
    ['cos(a)*i', 'cos(a)*a', 'cos(a)', 'sin(a)*i', 'sin(a)*a', 'sin(a)']
    """

    angle: Annotated[int | str, _COLUMN]
    period: Positive = 2 * np.pi
    # The features do not depend on the samples, so there is no seed for the user to choose.
    random_state: ClassVar[int] = 0  # type: ignore[misc]

    def _check_parameters(self) -> int:
        check_parameters(self)
        return _N_SAMPLES

    def _note_names(self, names: Any) -> None:
        if self._observations is not None:
            names = self._observations.flat_names()
        elif names is None:
            numbered = [f"x{i}" for i in range(self.n_features_in_)]
            names = getattr(self, "feature_names_in_", numbered)
        self.input_names_ = [str(name) for name in names]

    def _fit(self, X: Array, rng: np.random.Generator) -> None:
        names = self.input_names_
        if isinstance(self.angle, str):
            if self.angle not in names:
                raise ValueError(
                    f"The 'angle' parameter of RotatingFeatures is {self.angle!r}, but the input's "
                    f"columns are {names}. Give one of these, or a position."
                )
            self.angle_ = names.index(self.angle)
        elif self.angle < len(names):
            self.angle_ = int(self.angle)
        else:
            raise ValueError(
                f"The 'angle' parameter of RotatingFeatures is {self.angle}, but the input has "
                f"{len(names)} feature(s). Give a position from 0 to {len(names) - 1}."
            )
        self.frequency_ = 2 * np.pi / float(self.period)

    def _as_function(self) -> Transform:
        return partial(rotated, column=self.angle_, frequency=self.frequency_)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Get the names of the features, such as ``"cos(x2)*x0"``.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names of the input features.

        Returns
        -------
        names : ndarray of str
            A name per output.
        """
        super().get_feature_names_out(input_features)  # It checks the names against those of fit.
        names = self.input_names_ if input_features is None else list(input_features)
        factors = [*(f"*{name}" for name in names), ""]
        waves = [f"{wave}({names[self.angle_]})" for wave in ("cos", "sin")]
        return np.array([wave + factor for wave in waves for factor in factors], dtype=object)


@turning_of.register
def _(features: RotatingFeatures) -> tuple[int, float]:
    return features.angle_, float(features.period)


def rotated(x: Array, column: int, frequency: float) -> Array:
    n_rows, n = x.shape
    # A controller has one row at each step, and for that Python's numbers are quicker than arrays.
    if n_rows == 1 and math.isfinite(angle := x.item(column) * frequency):
        row = np.empty((1, n + 1))
        row[0, :n], row[0, n] = x[0], 1.0
        return np.array([[math.cos(angle)], [math.sin(angle)]]).dot(row).reshape(1, -1)
    features, phi = np.empty((n_rows, 2, n + 1)), x[:, column] * frequency
    features[:, 0, n], features[:, 1, n] = np.cos(phi), np.sin(phi)
    features[:, :, :n] = features[:, :, n:] * x[:, None]
    return features.reshape(n_rows, 2 * (n + 1))
