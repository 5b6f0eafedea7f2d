// The library behind context.h. Its methods have no symbols, and both of them lose memory.
#include <cstring>

#include "context.h"
#include "sites.h"

namespace {

__attribute__((noipa)) void lose(size_t size) { USE(memset(new char[size], 1, size)); }

struct Hidden : VContext {
    bool enqueue() override {
        lose(2176);
        return true;
    }
    void profile() override {
        lose(200);
        USE(this);
    }
};

}  // namespace

Context *create_context() { return new Context{new Hidden}; }
