#include <ATen/core/Tensor.h>
#include <ATen/cuda/CUDAContext.h>

static __global__ void multiply(float* values, int64_t count, float factor) {
    int64_t index = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (index < count) values[index] *= factor;
}

void scale_on_gpu(at::Tensor& values, float factor) {
    if (int64_t count = values.numel()) {
        auto stream = at::cuda::getCurrentCUDAStream();
        multiply<<<(count + 255) / 256, 256, 0, stream>>>(values.data_ptr<float>(), count, factor);
    }
}
