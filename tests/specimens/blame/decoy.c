/* A healthy library that looks guilty. It allocates far more than the leak does, half of it in the
 * leak's own size, and frees every other block only after `held` more calls. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "sites.h"

#define SITE(n) \
    __attribute__((noipa)) static void *site##n(size_t size) { return memset(malloc(size), n, 16); }
SITES(SITE)
static void *(*const sites[])(size_t) = {SITES(SITE_ADDRESS)};

void decoy_work(unsigned long call, unsigned held, unsigned site_count) {
    static void **queue;
    if (!queue) queue = calloc(held, sizeof *queue);
    unsigned long mixed = call * 0x9E3779B97F4A7C15 >> 32;
    void *block = sites[mixed % site_count](mixed >> 16 & 1 ? 1000 : 16 + (mixed >> 17) % 600);
    if (call % 2) {
        free(block);
    } else {
        free(queue[call / 2 % held]);
        queue[call / 2 % held] = block;
    }
}

/* Keeps every block, and then frees them all in one go. */
void decoy_batch(unsigned held) {
    static void **batch;
    static unsigned count;
    if (!batch) batch = calloc(held, sizeof *batch);
    size_t size = count % 2 ? 1000 : 5000;
    batch[count] = memset(sites[0](size), 2, size);
    if (++count == held)
        while (count) free(batch[--count]);
}

void decoy_map(void) {
    static char *queue[200];
    static unsigned next;
    char **slot = &queue[next++ % 200];
    if (*slot) munmap(*slot, 65536);
    *slot = mmap(NULL, 65536, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    **slot = 1;
}
