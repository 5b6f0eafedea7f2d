/* Usage: kinds KIND SECONDS [FOLDER]
 *
 * Uses memory in a way that RSS gets wrong, for so many seconds or until its input closes.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { KIB = 1024, MIB = 1024 * KIB, STEP = 100 * KIB, STEPS_A_SECOND = 10, POOL = 128 * MIB };
static char buffer[STEP], *pool, *folder;
static int file;
void *volatile kept;

static char *mapped(size_t size, int flags) {
    return mmap(NULL, size, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
}

static int is_child(void) {
    if (fork()) return 0;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    return 1;
}

static void helpers(long step) {
    if (step % 8 || !is_child()) return;
    memset(kept = malloc(8 * STEP), 1, 8 * STEP);
    for (;;) pause();
}

static void zombies(long step) { if (is_child()) _exit(0); }
static void eventfds(long step) { eventfd(0, 0); }

static void memfd(long step) {
    if (!step) file = memfd_create("spool", 0);
    if (write(file, buffer, STEP) < 0) abort();
}

static void deleted_file(long step) {
    if (!step) file = open(folder, O_TMPFILE | O_WRONLY, 0600);
    if (write(file, buffer, STEP) < 0) abort();
}

static void page_tables(long step) {
    size_t size = STEP / 4096 * 2 * MIB; /* One page of the table maps 2 MiB. */
    char *range = mapped(size, MAP_PRIVATE | MAP_NORESERVE);
    for (size_t at = 0; at < size; at += 2 * MIB) range[at] = 1, madvise(range + at, 4096, MADV_DONTNEED);
}

static void segments(long step) { memset(mapped(STEP, MAP_SHARED), 1, STEP); }

static void lazy_free(long step) {
    if (!step) pool = mapped(POOL, MAP_PRIVATE);
    char *part = pool + step * STEP % (POOL - STEP) / 4096 * 4096;
    madvise(memset(part, 1, STEP), STEP, MADV_FREE);
}

static void fixed_segment(long step) {
    if (!step) pool = mapped(POOL, MAP_SHARED);
    memset(pool + step * STEP % (POOL - STEP), 1, STEP);
}

/* Frees a heap that a last block pins, and then leaks into it. */
static void free_heap(long step) {
    if (!step) {
        static void *blocks[POOL / (32 * KIB)];
        size_t count = sizeof blocks / sizeof *blocks;
        for (size_t n = 0; n < count; n++) memset(blocks[n] = malloc(32 * KIB), 1, 32 * KIB);
        for (size_t n = 0; n + 1 < count; n++) free(blocks[n]);
    }
    memset(kept = malloc(STEP), 1, STEP);
}

static void tidy(long step) {
    if (!step) pool = mapped(POOL, MAP_PRIVATE);
    memset(pool + step * STEP, 1, STEP);
}

/* Three workers share a private and a shared pool with their parent, and do nothing. */
static void family(long step) {
    if (step) return;
    memset(kept = mapped(POOL, MAP_PRIVATE), 1, POOL);
    memset(pool = mapped(POOL, MAP_SHARED), 1, POOL);
    for (int worker = 0; worker < 3; worker++) {
        if (!is_child()) continue;
        for (size_t at = 0; at < POOL; at += 4096) kept = (void *)(long)pool[at];
        for (;;) pause();
    }
}

static const struct kind { const char *name; void (*step)(long); } kinds[] = {
    {"helpers", helpers}, {"zombies", zombies}, {"eventfd", eventfds}, {"memfd", memfd},
    {"deleted-file", deleted_file}, {"page-tables", page_tables}, {"segments", segments},
    {"lazy-free", lazy_free}, {"fixed-segment", fixed_segment}, {"free-heap", free_heap},
    {"tidy", tidy}, {"family", family},
}, *kind = kinds;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int count, char **values) {
    while (strcmp(kind->name, values[1]))
        if (++kind == kinds + sizeof kinds / sizeof *kinds) return 2;
    folder = values[3];
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
    long step = 0, steps = atol(values[2]) * STEPS_A_SECOND;
    kind->step(step++);
    puts("ready"), fflush(stdout);
    for (double start = now(); step < steps && !poll(&(struct pollfd){0, 0, 0}, 1, 20);)
        while (step < (now() - start) * STEPS_A_SECOND) kind->step(step++);
    if (kind->step == tidy) munmap(pool, POOL), poll(NULL, 0, 2000);
}
