"""One BLAS thread: our matrices are small, and results must not depend on the core count."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)  # finding the libraries takes milliseconds


def one_thread() -> AbstractContextManager[Any]:
    return _controller().limit(limits=1)
