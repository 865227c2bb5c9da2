// Takes an array from pyarrow, and gives it one that Arrow's C++ library has built.
#include <Python.h>

#include <arrow/array.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/python/pyarrow.h>

static arrow::Result<std::shared_ptr<arrow::Array>> running_total_of(PyObject *object) {
    ARROW_ASSIGN_OR_RAISE(auto array, arrow::py::unwrap_array(object));
    if (array->type_id() != arrow::Type::INT64) return arrow::Status::TypeError("not int64");
    arrow::Int64Builder totals;
    int64_t total = 0;
    for (auto value : static_cast<arrow::Int64Array &>(*array))
        ARROW_RETURN_NOT_OK(totals.Append(total += value.value_or(0)));
    return totals.Finish();
}

static PyObject *running_total(PyObject *, PyObject *object) {
    auto totals = running_total_of(object);
    if (totals.ok()) return arrow::py::wrap_array(*totals);
    return PyErr_Format(PyExc_ValueError, "%s", totals.status().ToString().c_str());
}

static PyMethodDef methods[] = {{"running_total", running_total, METH_O, nullptr}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_core", nullptr, -1, methods};

PyMODINIT_FUNC PyInit__core() {
    return arrow::py::import_pyarrow() ? nullptr : PyModule_Create(&definition);
}
