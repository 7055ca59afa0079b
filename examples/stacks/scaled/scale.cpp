#include <torch/extension.h>

void scale_on_gpu(at::Tensor& values, float factor);

at::Tensor scale(const at::Tensor& values, double factor) {
    if (!values.is_cuda()) return values * factor;
    auto result = values.to(at::kFloat).contiguous().clone();
    scale_on_gpu(result, factor);
    return result;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("scale", &scale); }
