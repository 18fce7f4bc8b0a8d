"""Builds the kernels in csrc/ and their Cython bindings into one module, fastbatch._core.

FASTBATCH_BUILD picks a variant. "strict" turns warnings in csrc/ into errors, and checks the code
that runs without the GIL; "address" and "thread" add those sanitizers.

The C uses GNU extensions, so on Windows the compiler is MinGW-w64's gcc, never Microsoft's.
"""

import os
import re
import shutil
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.modified import newer_group

SANITIZERS = {
    "address": ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
    "thread": ["-fsanitize=thread"],
}
VARIANT = os.environ.get("FASTBATCH_BUILD", "")
if VARIANT not in ("", "strict", *SANITIZERS):
    raise SystemExit(f"FASTBATCH_BUILD must be strict, address or thread, not {VARIANT!r}")

SANITIZE = SANITIZERS.get(VARIANT, [])
# Python's own flags include -fwrapv, which would hide signed overflow from the sanitizer.
FLAGS = ["-g", "-fno-wrapv", "-fno-omit-frame-pointer"] if SANITIZE else ["-g0"]
# No fused multiply-add: a seed must give the same plan on every processor.
FLAGS += [*SANITIZE, "-pthread", "-ffp-contract=off"]
# Where the linker happens to put a short loop across two cache lines, it takes half as long again.
FLAGS.append("-falign-loops=32")
LINK_FLAGS = [*SANITIZE, "-pthread"]
if sysconfig.get_platform().startswith("win"):  # the target, which a cross-build sets
    # Python's headers before 3.12 define MS_WIN64 only for Microsoft's compiler.
    FLAGS += ["-DMS_WIN64", "-D_WIN32_WINNT=0x0A00", "-DNDEBUG", "-fwrapv"]
    # gcc stores AVX registers as if Windows aligned the stack for them (its bug 54412).
    FLAGS.append("-Wa,-muse-unaligned-vector-move")
    # The module then needs none of MinGW's DLLs, but holds a copy of winpthreads, whose licence
    # must go with it: the workflow puts that in the wheels as LICENSE.winpthreads.
    LINK_FLAGS.append("-static")
# In a module this large, gcc soon stops inlining, even what is declared inline. Reading Python's
# lists then takes 10 to 15% longer (measured with gcc 12). Clang ignores these two limits.
INLINING = ["--param=inline-unit-growth=300", "--param=max-inline-insns-single=200"]
BINDING_FLAGS = [*FLAGS, "-O1"] if SANITIZE else [*FLAGS, "-O2", *INLINING]
KERNEL_FLAGS = [*FLAGS, "-O1" if SANITIZE else "-O3"]
KERNEL_FLAGS += ["-std=c11", "-fvisibility=hidden", "-Wall", "-Wextra"]
if VARIANT == "strict":
    KERNEL_FLAGS.append("-Werror")

KERNELS = sorted(path.as_posix() for path in Path("csrc").glob("*.c"))
HEADERS = sorted(path.as_posix() for path in Path("csrc").glob("*.h"))


def check_code_without_gil(generated: str) -> None:
    """Refuses a use of Python, or a return, where _core/gil.pxi's pair has released the GIL."""
    code = re.sub(r"/\*.*?\*/", "", Path(generated).read_text(), flags=re.DOTALL)
    sections = re.findall(r"= \w*release_gil_if_large\(.*?\n(.*?)reacquire_gil\(", code, re.DOTALL)
    if not sections:
        raise SystemExit(f"found no call of release_gil_if_large to check in {generated}")
    for section in sections:
        if re.search(r"\b(Py|__Pyx|__PYX_ERR|goto __pyx_L0;)", section):
            raise SystemExit(f"this code in {generated} needs the GIL, but has none:\n{section}")


class BuildWithKernels(build_ext):
    """Compiles the kernels side by side, with their own flags, and links them into the module."""

    def finalize_options(self) -> None:
        super().finalize_options()
        if os.name == "nt":
            self.compiler = "mingw32"

    def run(self) -> None:
        if os.name == "nt" and not shutil.which(os.environ.get("CC", "gcc")):
            raise SystemExit(
                "on Windows, fastbatch is built with MinGW-w64's gcc, with POSIX threads and "
                "binutils 2.38 or later; install it, as from MSYS2, and put it on the PATH"
            )
        super().run()

    def build_extension(self, extension: Extension) -> None:
        if VARIANT == "strict":
            check_code_without_gil(extension.sources[0])
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            extension.extra_objects = list(pool.map(self.compile_kernel, KERNELS))
        super().build_extension(extension)

    def compile_kernel(self, source: str) -> str:
        [target] = self.compiler.object_filenames([source], output_dir=self.build_temp)
        if self.force or newer_group([source, *HEADERS, "setup.py"], target):
            self.compiler.compile([source], self.build_temp, extra_postargs=KERNEL_FLAGS)
        return target


core = Extension(
    "fastbatch._core",
    ["fastbatch/_core.pyx"],
    include_dirs=["csrc", numpy.get_include()],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
    depends=[*KERNELS, *HEADERS, "setup.py"],
    extra_compile_args=BINDING_FLAGS,
    extra_link_args=LINK_FLAGS,
)
setup(
    ext_modules=cythonize(
        [core],
        build_dir="build/cython",
        # Bounds checks stay on in every build: they guard indexing into users' lists, and hot
        # loops go through C pointers, which have none to pay for.
        compiler_directives={
            "language_level": 3,
            "cdivision": True,
            "auto_pickle": False,
            "freethreading_compatible": True,
        },
    ),
    cmdclass={"build_ext": BuildWithKernels},
)
