// A library that keeps memory through inlined functions, a template and a lambda.
#include <cstdlib>
#include <cstring>
#include <vector>

namespace store {
struct Shelf {
    std::vector<void *> items;
    __attribute__((always_inline)) void put(size_t size) {
        void *item = malloc(size);  // leaks
        memset(item, 1, size);
        items.push_back(item);
    }
};
static Shelf shelf;

static __attribute__((noinline)) int stock(size_t size) {
    auto fill = [size]() __attribute__((noinline)) {
        shelf.put(size);  // inlines
        return 1;
    };
    return fill() + shelf.items.size();
}
}  // namespace store

extern "C" int store_request(size_t size) { return store::stock(size) + 1; }
