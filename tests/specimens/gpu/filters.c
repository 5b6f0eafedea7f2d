/* A library on OpenCL. Each export keeps 64 KiB a call, unless MEND is set. */
#include "opencl.h"

enum { BYTES = 65536 };

#define RELEASE(object) if (getenv("MEND")) clReleaseMemObject(object)

void filter_buffer(void) {
    cl_mem buffer = clCreateBuffer(context(), CL_MEM_READ_WRITE, BYTES, NULL, NULL);
    RELEASE(buffer);
}

/* It releases the buffer once, but has retained it too. */
void filter_retained(void) {
    cl_mem buffer = clCreateBuffer(context(), CL_MEM_READ_WRITE, BYTES, NULL, NULL);
    clRetainMemObject(buffer);
    clReleaseMemObject(buffer);
    RELEASE(buffer);
}

void filter_image(void) {
    cl_image_format format = {CL_RGBA, CL_FLOAT};
    cl_image_desc shape = {CL_MEM_OBJECT_IMAGE2D, 128, 32};
    cl_mem image = clCreateImage(context(), CL_MEM_READ_WRITE, &format, &shape, NULL, NULL);
    RELEASE(image);
}

void filter_old_image(void) {
    cl_image_format format = {CL_RGBA, CL_FLOAT};
    cl_mem image = clCreateImage2D(context(), CL_MEM_READ_WRITE, &format, 128, 32, 0, NULL, NULL);
    RELEASE(image);
}

/* For each buffer that it forgets, it releases a part of another. */
void filter_beside_parts(void) {
    static cl_mem whole;
    cl_buffer_region region = {0, 1024};
    if (!whole) whole = clCreateBuffer(context(), CL_MEM_READ_WRITE, BYTES, NULL, NULL);
    clReleaseMemObject(clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, NULL));
    cl_mem buffer = clCreateBuffer(context(), CL_MEM_READ_WRITE, BYTES, NULL, NULL);
    RELEASE(buffer);
}
