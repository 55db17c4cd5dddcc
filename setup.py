"""Builds the compiled loop. Everything else about the package is in pyproject.toml."""

import sys

from setuptools import Extension, setup

# These flags suit any processor: the loop picks wider instructions when it runs. Without the
# second, comparisons might raise traps, and so could not be done on whole vectors.
FLAGS = [] if sys.platform == "win32" else ["-O3", "-fno-trapping-math"]

setup(
    ext_modules=[
        Extension(
            "sklpg._kernels.loop",
            ["sklpg/_kernels/loop.c"],
            extra_compile_args=FLAGS,
            define_macros=[("Py_LIMITED_API", "0x030A0000")],
            py_limited_api=True,
            optional=True,  # without a compiler, the NumPy twin runs in its place
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
