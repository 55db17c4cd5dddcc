"""Parameters that take a name or an estimator, such as ``features="rbf"``."""

from collections.abc import Mapping
from typing import Any, ClassVar

from sklearn.base import BaseEstimator


class NamedParts(BaseEstimator):
    """Lets nested parameters such as ``features__n_components`` reach through a name."""

    _named_parts: ClassVar[Mapping[str, Mapping[str, type]]] = {}

    def _part(self, parameter: str, value: Any) -> Any:
        """The estimator that a value stands for; other values as they are."""
        names = self._named_parts[parameter]
        return names[value]() if isinstance(value, str) and value in names else value

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters.

        Parameters
        ----------
        deep : bool, default=True
            Include nested ones, such as ``features__n_components``.

        Returns
        -------
        params : dict
            Values by name.
        """
        params = super().get_params(deep=deep)
        for parameter in self._named_parts if deep else ():
            part = self._part(parameter, params[parameter])
            if part is not params[parameter]:
                params |= {f"{parameter}__{k}": v for k, v in part.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Any:
        """Set parameters. A nested one turns a name such as ``"rbf"`` into its estimator.

        Parameters
        ----------
        **params : dict
            Values by name.

        Returns
        -------
        self : object
            The estimator.
        """
        for parameter in self._named_parts:
            value = params.get(parameter, getattr(self, parameter))
            nested = {k: v for k, v in params.items() if k.startswith(parameter + "__")}
            if not nested or not isinstance(value, str):
                continue
            part = self._part(parameter, value)
            if part is value:
                raise ValueError(
                    f"Cannot set {next(iter(nested))}: {parameter}={value!r} has no parameters. "
                    f"Set {parameter} to one of {list(self._named_parts[parameter])} as well."
                )
            if (
                nested.items()
                <= {f"{parameter}__{k}": v for k, v in part.get_params().items()}.items()
            ):
                params = {k: v for k, v in params.items() if k not in nested}  # the name says it
            else:
                params[parameter] = part
        return super().set_params(**params)
