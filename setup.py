"""Compiles every .pyx file under dflow/ into its own extension module.

DFLOW_CHECKED=1 turns on Cython's bounds checks. CFLAGS and LDFLAGS are honoured.
"""

import os
import sys
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

INCLUDE_DIRS = ["dflow/_core/include", "dflow/include"]
CHECKED = os.environ.get("DFLOW_CHECKED") == "1"
# Some Pythons ask for link-time optimisation, which compiles a one-file module twice for nothing.
FLAGS = ["-std=gnu11", "-fno-plt", "-fno-lto"]
BUILD_DIR = "build/checked" if CHECKED else "build/cython"
BUILD_OPTIONS = {"parallel": os.cpu_count()}
if {"editable_wheel", "--inplace"} & set(sys.argv):  # neither then compiles what the other has
    BUILD_OPTIONS["build_lib"] = f"{BUILD_DIR}/lib"
HEADERS = sorted(str(path) for folder in INCLUDE_DIRS for path in Path(folder).glob("*.h"))


def extension(source: Path) -> Extension:
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        include_dirs=[*INCLUDE_DIRS, numpy.get_include()],
        depends=HEADERS,
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION"),
            ("NPY_TARGET_VERSION", "NPY_1_22_API_VERSION"),
        ],
        extra_compile_args=[*FLAGS, *(["-O1", "-g1"] if CHECKED else ["-O2", "-g0"])],
    )


if __name__ == "__main__":  # Cython's worker processes may import this file
    setup(
        ext_modules=cythonize(
            [extension(source) for source in sorted(Path("dflow").rglob("*.pyx"))],
            include_path=[".", "dflow/include"],
            build_dir=BUILD_DIR,
            nthreads=os.cpu_count(),
            compiler_directives={
                "language_level": 3,
                "freethreading_compatible": True,
                "auto_pickle": False,
                "cdivision": True,
                "boundscheck": CHECKED,
            },
        ),
        options={"build_ext": BUILD_OPTIONS},
    )
