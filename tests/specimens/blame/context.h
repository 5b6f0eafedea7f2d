// An interface in TensorRT's manner: inline methods that make virtual calls into a stripped library.
#pragma once

struct VContext {
    virtual bool enqueue() = 0;
    virtual void profile() = 0;
};

struct Context {
    VContext *inner;
    bool enqueueV3() { return inner->enqueue(); }
    void profile() { inner->profile(); }
};

extern "C" __attribute__((visibility("default"))) Context *create_context();
