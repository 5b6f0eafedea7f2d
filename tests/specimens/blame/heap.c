/* A heap of known contents. Each line is a command, and is answered with mallinfo2's bytes in use
 * and bytes free:
 *
 *   mixed N     N blocks of all sizes in each of three arenas, a third of them freed again
 *   lose N      N blocks of 200 bytes that nothing points to
 *   list N      N blocks of 104 bytes in a list
 *   large N     N blocks of 1 MiB that nothing points to, every other one aligned to 64 KiB
 *   table N     N small blocks, which one table points to
 *   newer 0     a block of 8 MiB, with the size word that glibc 2.43 would give it
 *   hide 0      takes away the right to read a block of 8 MiB
 *   churn 0     a thread that allocates and frees without rest
 *   rest 0      ends that thread
 *   damage 0    an overflow that wrecks a chunk header
 */
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "sites.h"

void **tables[16], *list;
static unsigned table_count;
static pthread_barrier_t filled;
static pthread_t churner;
static volatile int resting;

static void *fill(void *argument) {
    unsigned count = (size_t)argument, seed = count;
    void **table = tables[__sync_fetch_and_add(&table_count, 1)] = calloc(count, sizeof *table);
    for (unsigned i = 0; i < count; i++) {
        size_t size = i % 2000 == 1 ? 300000 : i % 50 ? 8 + rand_r(&seed) % 90 : 250 + rand_r(&seed) % 9000;
        table[i] = memset(malloc(size), 0, size);
    }
    for (unsigned i = 0; i < count; i += 3) {
        free(table[i]);
        table[i] = NULL;
    }
    pthread_barrier_wait(&filled);
    return NULL;
}

static void *churn(void *unused) {
    static void *slots[4096];
    for (unsigned seed = 1; !resting;) {
        void **slot = &slots[rand_r(&seed) % 4096];
        free(*slot);
        *slot = malloc(250 + rand_r(&seed) % 3000);
        if (seed % 256 == 0) usleep(1000);
    }
    return unused;
}

static void run(const char *command, size_t count) {
    pthread_t threads[2];
    if (!strcmp(command, "mixed")) {
        pthread_barrier_init(&filled, NULL, 3);
        for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, fill, (void *)count);
        fill((void *)count);
        for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    } else if (!strcmp(command, "lose")) {
        while (count--) USE(memset(malloc(200), 1, 200));
    } else if (!strcmp(command, "list")) {
        while (count--) list = memcpy(calloc(1, 104), &list, sizeof list);
    } else if (!strcmp(command, "large")) {
        while (count--) USE(memset(count % 2 ? memalign(65536, 1 << 20) : malloc(1 << 20), 1, 1 << 20));
    } else if (!strcmp(command, "table")) {
        void **table = tables[table_count++] = calloc(count, sizeof *table);
        while (count--) table[count] = malloc(24);
    } else if (!strcmp(command, "newer")) {
        size_t *volatile block = malloc(8 << 20);
        block[-1] = ((block[-1] + 16) & -4096) - 16 + 2;
    } else if (!strcmp(command, "hide")) {
        mprotect((void *)((size_t)malloc(8 << 20) & -getpagesize()), 8 << 20, PROT_NONE);
    } else if (!strcmp(command, "churn")) {
        pthread_create(&churner, NULL, churn, NULL);
    } else if (!strcmp(command, "rest")) {
        resting = 1;
        pthread_join(churner, NULL);
    } else if (!strcmp(command, "damage")) {
        char *volatile block = malloc(20000);
        USE(malloc(20000));
        memset(block, 'A', 20100);
    }
}

int main(void) {
    char command[16];
    size_t count;
    setlinebuf(stdout);
    puts("ready");
    while (scanf("%15s %zu", command, &count) == 2) {
        run(command, count);
#ifndef BEFORE_GLIBC_2_33
        struct mallinfo2 info = mallinfo2();
#else
        struct mallinfo info = mallinfo();
#endif
        printf("%zu %zu\n", (size_t)info.uordblks + info.hblkhd, (size_t)info.fordblks);
    }
}
