"""Warnings that point at the user's own line."""

import sys
import warnings


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame, level = sys._getframe(1), 2
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "sklpg":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
