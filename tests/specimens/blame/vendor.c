/* The library under suspicion: each export treats memory in one way. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "sites.h"

#define HIDDEN __attribute__((noipa)) static

HIDDEN void *decode(size_t size) {
    void *frame = malloc(size);
    USE(memset(frame, 1, size));
    return frame;
}

HIDDEN void process(size_t size) { USE(decode(size)); }

/* A tail call, so that the exported function is not on the stack. */
void vendor_process_frame(void) { process(1000); }

void vendor_note(void) { USE(decode(24)); }

void vendor_remember(void) {
    static void *history;
    void **entry = calloc(1, 1000);
    *entry = history;
    history = entry;
}

void vendor_map(void) {
    char *area = mmap(NULL, 65536, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *area = 1;
}

void vendor_align(void) {
    void *block;
    if (!posix_memalign(&block, 256, 8192)) USE(memset(block, 1, 8192));
}

void vendor_append(void) {
    static char *log;
    static size_t size;
    log = realloc(log, size + 1000);
    memset(log + size, 1, 1000);
    size += 1000;
}

/* One call site, whose error path forgets one block in 200. */
void vendor_try_frame(void) {
    static unsigned calls;
    void *frame = decode(1000);
    if (++calls % 200) free(frame);
}

/* The same, rarer. */
void vendor_try_rarely(void) {
    static unsigned calls;
    void *frame = decode(1000);
    if (++calls % 1000) free(frame);
}

/* Through the C library, whose own frames musl builds without unwind tables. */
void vendor_copy_name(void) {
    static char name[1000];
    USE(strdup(memset(name, 'x', sizeof name - 1)));
}

/* At 20 calls a second it loses a megabyte every 6 s. */
void vendor_step(void) {
    static unsigned calls;
    for (int i = 0; calls % 120 == 0 && i < 100; i++) process(10000);
    calls++;
}

#define SITE(n) HIDDEN void site##n(void) { USE(memset(malloc(1000), n, 16)); }
SITES(SITE)

void vendor_dispatch(void) {
    static void (*const sites[])(void) = {SITES(SITE_ADDRESS)};
    static unsigned calls;
    sites[calls++ % 300]();
    USE(calls);
}

/* The rest are healthy. */

void vendor_balanced(void) { free(decode(1000)); }

void vendor_load_once(void) {
    static unsigned calls;
    if (++calls == 160)
        for (int i = 0; i < 200; i++) process(10000);
}

/* Full from the first call. At 20 calls a second an entry stays for a minute. */
void vendor_cache(void) {
    enum { ENTRIES = 1200 };
    static void *cache[ENTRIES];
    static unsigned next;
    do {
        free(cache[next % ENTRIES]);
        cache[next % ENTRIES] = decode(1000);
    } while (++next < ENTRIES);
}

/* Each buffer is larger than any before it, and is cut down to a stub that pins its hole. */
void vendor_fragment(void) {
    static void *stubs, *previous;
    static size_t size = 20000;
    void *buffer = decode(size += 64);
    if (previous) stubs = memcpy(realloc(previous, sizeof stubs), &stubs, sizeof stubs);
    previous = buffer;
}
