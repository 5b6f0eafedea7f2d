/* A pool of threads. Each serves a request of 500 allocations, all freed, and then rests.
 *
 *   pool THREADS REST_MS main|workers FUNCTION
 *
 * The library's FUNCTION is called 50 times a second by the main thread, or at the end of requests.
 * It answers a line with its CPU seconds, its worst delay since the last answer, and its requests.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "sites.h"

static long threads, rest_us, in_workers;
static void (*function)(void);
static _Atomic long requests, worst_us;

static long microseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void *work(void *number) {
    usleep((long)number * rest_us / threads);
    for (;; requests++) {
        long started = microseconds(CLOCK_MONOTONIC);
        for (int i = 0; i < 500; i++) {
            void *block = malloc(32 + i % 50 * 24);
            USE(block);
            free(block);
        }
        if (in_workers) function();
        if (rest_us) usleep(rest_us);
        long delay = microseconds(CLOCK_MONOTONIC) - started - rest_us;
        if (delay > worst_us) worst_us = delay;
    }
    return number;
}

static void *answer(void *unused) {
    for (char line[80]; fgets(line, sizeof line, stdin); worst_us = 0)
        printf("%f %f %ld\n", microseconds(CLOCK_PROCESS_CPUTIME_ID) / 1e6, worst_us / 1e6, requests);
    _exit(0);
    return unused;
}

int main(int argc, char **argv) {
    pthread_t thread;
    if (argc != 5 || !(function = dlsym(RTLD_DEFAULT, argv[4]))) return 2;
    threads = atol(argv[1]), rest_us = 1000 * atol(argv[2]), in_workers = !strcmp(argv[3], "workers");
    for (long n = 0; n < threads; n++)
        if (pthread_create(&thread, NULL, work, (void *)n)) return 1;
    setlinebuf(stdout);
    puts("ready");
    pthread_create(&thread, NULL, answer, NULL);
    for (;; usleep(20000))
        if (!in_workers) function();
}
