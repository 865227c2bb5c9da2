// A kernel, which is registered with the CUDA runtime on import, and a call that needs no GPU.
#include <Python.h>

#include <cuda_runtime.h>

__global__ void twice(float *values) { values[threadIdx.x] *= 2; }

static PyObject *runtime_version(PyObject *, PyObject *) {
    int version = 0;
    cudaError_t status = cudaRuntimeGetVersion(&version);
    if (status == cudaSuccess) return PyLong_FromLong(version);
    return PyErr_Format(PyExc_RuntimeError, "%s", cudaGetErrorString(status));
}

static PyMethodDef methods[] = {{"runtime_version", runtime_version, METH_NOARGS, nullptr}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_core", nullptr, -1, methods};

PyMODINIT_FUNC PyInit__core() { return PyModule_Create(&definition); }
