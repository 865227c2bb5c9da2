"""Build the operator with torch's own helpers. at::parallel_for is serial without OpenMP."""

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

OPENMP = ["-fopenmp"]
module = CppExtension(
    "torch_operator._C", ["operator.cpp"], extra_compile_args=OPENMP, extra_link_args=OPENMP
)
setup(packages=["torch_operator"], ext_modules=[module], cmdclass={"build_ext": BuildExtension})
