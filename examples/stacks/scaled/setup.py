from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    ext_modules=[CUDAExtension("_scaled", ["scale.cpp", "kernel.cu"])],
    cmdclass={"build_ext": BuildExtension},
)
