/* An extension that loses an object, a block of Python's allocator, or one of malloc's. */
#define Py_LIMITED_API 0x03080000
#include <Python.h>

static PyObject *lose_object(PyObject *self, PyObject *size) {
    static const char text[4096] = "a value that no report may show";
    return PyBytes_FromStringAndSize(text, PyLong_AsLong(size)) ? PyLong_FromLong(0) : NULL;
}

static PyObject *lose_small(PyObject *self, PyObject *size) {
    return PyBool_FromLong(!memset(PyObject_Malloc(PyLong_AsLong(size)), '7', PyLong_AsLong(size)));
}

static PyObject *lose_block(PyObject *self, PyObject *size) {
    return PyBool_FromLong(!memset(malloc(PyLong_AsLong(size)), '7', PyLong_AsLong(size)));
}

/* Its buffer is larger than a sample of the stack. */
static PyObject *lose_deep(PyObject *self, PyObject *size) {
    volatile char buffer[96 * 1024];
    buffer[PyLong_AsLong(size)] = 0;
    PyObject *answer = lose_block(self, size);
    return buffer[PyLong_AsLong(size)] ? NULL : answer;
}

static PyMethodDef functions[] = {
    {"lose_object", lose_object, METH_O},
    {"lose_small", lose_small, METH_O},
    {"lose_block", lose_block, METH_O},
    {"lose_deep", lose_deep, METH_O},
    {NULL},
};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "careless", NULL, -1, functions};

PyMODINIT_FUNC PyInit_careless(void) { return PyModule_Create(&module); }
