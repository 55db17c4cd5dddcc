"""Builds the compiled loop. Everything else about the package is in pyproject.toml."""

import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# These flags suit any processor: the loop picks wider instructions when it runs. Without the
# second, comparisons might raise traps, and so could not be done on whole vectors.
FLAGS = ["-O3", "-fno-trapping-math"]
# A free-threaded Python has no stable interface, so it gets a build of its own.
IS_STABLE = not sysconfig.get_config_var("Py_GIL_DISABLED")


class BuildAfresh(build_ext):
    """Removes earlier builds first, since they would be installed if this one failed."""

    def run(self) -> None:
        if self.inplace:
            Path(self.get_ext_fullpath(LOOP.name)).unlink(missing_ok=True)
        super().run()

    def build_extension(self, ext: Extension) -> None:
        Path(self.get_ext_fullpath(ext.name)).unlink(missing_ok=True)
        ext.extra_compile_args = [] if self.compiler.compiler_type == "msvc" else FLAGS
        super().build_extension(ext)


LOOP = Extension(
    "sklpg._kernels.loop",
    ["sklpg/_kernels/loop.c"],
    define_macros=[("Py_LIMITED_API", "0x030A0000")] if IS_STABLE else [],
    py_limited_api=IS_STABLE,
    optional=True,  # without a compiler, the NumPy twin runs in its place
)

setup(
    ext_modules=[LOOP],
    cmdclass={"build_ext": BuildAfresh},
    options={"bdist_wheel": {"py_limited_api": "cp310"}} if IS_STABLE else {},
)
