"""Optional dependencies."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import a module that only an extra installs."""
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f'This needs {package}. In your clone of sklpg, run: pip install ".[{extra}]" '
            f"(or anywhere: pip install {package})"
        ) from error
