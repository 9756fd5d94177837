#include <Python.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

#include "kernels.h"

namespace {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

void* stream_of(const Tensor& tensor) {
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(tensor.get_device_index(), &stream));
  return stream;
}

bool holds(const Tensor& tensor, ScalarType type, int64_t count) {
  return tensor.is_cuda() && tensor.is_contiguous() && tensor.scalar_type() == type &&
         tensor.numel() == count;
}

void scale(Tensor values, double factor) {
  STD_TORCH_CHECK(holds(values, ScalarType::Float, values.numel()),
                  "scale needs a contiguous float32 tensor on the GPU");
  const int error = launch_scale(static_cast<float*>(values.data_ptr()), values.numel(), factor,
                                 stream_of(values));
  STD_TORCH_CHECK(error == 0, "scale failed with CUDA error ", error);
}

void fp4_tile(Tensor result, Tensor a, Tensor b) {
#ifdef ENABLE_FP4_SM120
  STD_TORCH_CHECK(holds(result, ScalarType::Float, 16 * 8) && holds(a, ScalarType::Byte, 16 * 32) &&
                      holds(b, ScalarType::Byte, 8 * 32),
                  "fp4_tile needs 16x8 floats, 16x32 bytes and 8x32 bytes on the GPU");
  const int error =
      launch_fp4_tile(static_cast<uint32_t*>(a.data_ptr()), static_cast<uint32_t*>(b.data_ptr()),
                      static_cast<float*>(result.data_ptr()), stream_of(result));
  STD_TORCH_CHECK(error == 0, "fp4_tile failed with CUDA error ", error);
#else
  STD_TORCH_CHECK(false, "fp4_tile is built only for 12.x GPUs");
#endif
}

}  // namespace

STABLE_TORCH_LIBRARY(canary, library) {
  library.def("scale(Tensor(a!) values, float factor) -> ()");
  library.def("fp4_tile(Tensor(a!) result, Tensor a, Tensor b) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(canary, CompositeExplicitAutograd, library) {
  library.impl("scale", TORCH_BOX(&scale));
  library.impl("fp4_tile", TORCH_BOX(&fp4_tile));
}

PyMODINIT_FUNC PyInit__C() {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C"};
  return PyModule_Create(&definition);
}
