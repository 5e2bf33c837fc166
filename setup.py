"""Compiles every .pyx file under dflow/, with the .pxi parts that it includes, into an extension.

DFLOW_CHECKED=1 compiles the same C with the core's checks on. CFLAGS and LDFLAGS are honoured.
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
BUILD_OPTIONS = {"parallel": os.cpu_count()}
if {"editable_wheel", "--inplace"} & set(sys.argv):  # neither then compiles what the other has
    BUILD_OPTIONS["build_lib"] = "build/checked-lib" if CHECKED else "build/lib"
HEADERS = sorted(str(path) for folder in INCLUDE_DIRS for path in Path(folder).glob("*.h"))


def extension(source: Path) -> Extension:
    return Extension(
        ".".join(source.with_suffix("").parts).removesuffix(".__init__"),
        [str(source)],
        include_dirs=[*INCLUDE_DIRS, numpy.get_include()],
        depends=HEADERS,
        libraries=["rt"],  # shm_open, before glibc 2.34
        define_macros=[
            ("DF_CHECKED", str(int(CHECKED))),
            ("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION"),
            ("NPY_TARGET_VERSION", "NPY_1_22_API_VERSION"),
        ],
        extra_compile_args=[*FLAGS, *(["-O1", "-g1"] if CHECKED else ["-O2", "-g0"])],
    )


def extensions() -> list[Extension]:
    sources = sorted(Path("dflow").rglob("*.pyx"))
    generated = cythonize(
        [extension(source) for source in sources],
        include_path=[".", "dflow/include"],
        build_dir="build/cython",
        nthreads=os.cpu_count(),
        compiler_directives={
            "language_level": 3,
            "freethreading_compatible": True,
            "auto_pickle": False,
            "cdivision": True,
        },
    )
    # Cython names a folder's classes after the folder, and setuptools must put it in the folder.
    for source, each in zip(sources, generated, strict=True):
        each.name = ".".join(source.with_suffix("").parts)
    return sorted(generated, key=lambda each: -os.path.getsize(each.sources[0]))  # slowest first


if __name__ == "__main__":  # Cython's worker processes may import this file
    setup(ext_modules=extensions(), options={"build_ext": BUILD_OPTIONS})
