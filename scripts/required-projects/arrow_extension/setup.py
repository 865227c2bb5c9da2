"""Build the extension against the headers and libraries in pyarrow's wheel."""

import pyarrow
from setuptools import Extension, setup

pyarrow.create_library_symlinks()
module = Extension(
    "arrow_extension._core",
    ["core.cpp"],
    include_dirs=[pyarrow.get_include()],
    libraries=pyarrow.get_libraries(),
    library_dirs=pyarrow.get_library_dirs(),
    runtime_library_dirs=pyarrow.get_library_dirs(),
    extra_compile_args=["-std=c++20"],
)
setup(packages=["arrow_extension"], ext_modules=[module])
