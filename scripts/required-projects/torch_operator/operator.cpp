// Importing the module registers an operator, which scales a tensor on torch's threads.
#include <Python.h>

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>

// Returns the scaled values, and the number of the thread that computed each.
static std::tuple<at::Tensor, at::Tensor> scale(const at::Tensor &input, double factor) {
    TORCH_CHECK(input.is_contiguous(), "the tensor must be contiguous");
    at::Tensor scaled = at::empty_like(input), threads = at::empty_like(input);
    const float *from = input.const_data_ptr<float>();
    float *to = scaled.data_ptr<float>(), *by = threads.data_ptr<float>();
    at::parallel_for(0, input.numel(), 1, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; i++) {
            to[i] = from[i] * factor;
            by[i] = at::get_thread_num();
        }
    });
    return {scaled, threads};
}

TORCH_LIBRARY(torch_operator, library) { library.def("scale", scale); }

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, nullptr};

PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&definition); }
