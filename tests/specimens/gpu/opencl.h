/* A context on the first OpenCL device. */
#define CL_TARGET_OPENCL_VERSION 120
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#include <CL/cl.h>
#include <stdlib.h>

static cl_context context(void) {
    static cl_context made;
    cl_platform_id platform;
    cl_device_id device;
    if (!made && !clGetPlatformIDs(1, &platform, NULL) &&
        !clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL))
        made = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    if (!made) abort();
    return made;
}
