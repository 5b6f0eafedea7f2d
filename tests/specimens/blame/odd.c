/* Leaks in ways that hide the library or mislead about the rate, ten times a second.
 *
 *   odd reload PLUGIN   loads and unloads a plug-in, whose constructor loses 40,000 bytes
 *   odd unjoined        starts a thread and never joins it, which keeps its stack
 *   odd leaderless      loses 40,000 bytes in `lose`, after the main thread has exited
 *   odd mostly-hidden   loses 1,000 bytes in `lose`, and 20 KiB by a raw system call
 *
 * It answers a line as server.c does.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "sites.h"

static char **arguments;
static volatile unsigned long ticks;

static int is(const char *mode) { return !strcmp(arguments[1], mode); }

__attribute__((noipa)) void lose(size_t size) { USE(memset(malloc(size), 1, size)); }

static void *job(void *unused) { return unused; }

__attribute__((noipa)) void start_job(void) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, job, NULL)) abort();
}

static void *serve(void *unused) {
    for (;; ticks += 20, usleep(100000)) {
        if (is("reload")) dlclose(dlopen(arguments[2], RTLD_NOW));
        if (is("unjoined")) start_job();
        for (int i = 0; i < 20 * is("leaderless"); i++) lose(2000);
        if (is("mostly-hidden")) {
            lose(1000);
            int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
            syscall(SYS_mmap, NULL, 20480, PROT_READ | PROT_WRITE, flags, -1, 0);
        }
    }
    return unused;
}

static void *answer(void *unused) {
    for (char line[80]; fgets(line, sizeof line, stdin);) printf("0 0 %lu\n", ticks);
    _exit(0);
    return unused;
}

int main(int argc, char **argv) {
    pthread_t thread;
    arguments = argv;
    setlinebuf(stdout);
    puts("ready");
    pthread_create(&thread, NULL, answer, NULL);
    if (argc > 1 && !is("leaderless")) serve(NULL);
    pthread_create(&thread, NULL, serve, NULL);
    pthread_exit(NULL);
}
