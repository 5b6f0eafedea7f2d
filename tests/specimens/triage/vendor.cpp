// A library with one leak of each sort: once, on every call, and a list lost through its head.
#include <pthread.h>

#include <cstdlib>
#include <cstring>
#include <vector>

#define KEEP(pointer) asm volatile("" : : "r"(pointer) : "memory")

static pthread_once_t once = PTHREAD_ONCE_INIT;
static void *volatile cache;

static void load_tables() { KEEP(malloc(1000)); }

extern "C" void vendor_init() {
    pthread_once(&once, load_tables);
    cache = malloc(500);
}

extern "C" void vendor_frame() { KEEP(strdup("twenty-four bytes long.")); }

namespace vendor {
struct Session {
    std::vector<char> *buffer;
    explicit Session(int size);
};
Session::Session(int size) : buffer(new std::vector<char>(size)) {}
}  // namespace vendor
