/* Calls one function of a library at a steady rate, beside the decoy.
 *
 *   server [-a ALLOCATIONS_A_SECOND] [-e EVERY_NTH] [-s SITES] [-b] [-h HELD_SECONDS] [-m] [-t worker|short]
 *          [-i IDLE_THREADS] [-f] [-l LIBRARY [-d]] FUNCTION
 *
 * It answers a line with its CPU seconds, its longest stall since the last answer, and its ticks.
 * A stall is the time that one tick took, less the time that it waited for a free core.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "sites.h"

#ifndef RTLD_DEEPBIND /* musl has none. */
#define RTLD_DEEPBIND 0
#endif

enum { TICKS_A_SECOND = 200 };

void decoy_work(unsigned long call, unsigned held, unsigned sites), decoy_map(void);
void decoy_batch(unsigned held);
void vendor_process_frame(void);

static unsigned rate = 1000, every = 50, sites = 1, held_seconds = 2, batches, maps, forks;
static const char *threads = "";
static void (*function)(void);
static volatile double longest_stall;
static volatile unsigned long ticks;

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static double seconds_not_queued(int schedstat) {
    for (double before = -1;;) { /* Until the clock was read between two equal answers. */
        char text[80] = "";
        double now = seconds(CLOCK_MONOTONIC), queued = 0;
        if (pread(schedstat, text, sizeof text - 1, 0) > 0) sscanf(text, "%*f %lf", &queued);
        if (queued == before) return now - queued / 1e9;
        before = queued;
    }
}

__attribute__((noipa)) void *handle_request(void *unused) {
    if (function) function();
    else vendor_process_frame(); /* Through the PLT, as a linked program calls it. */
    USE(unused);
    return NULL;
}

static void tick(void) {
    static unsigned long calls;
    for (unsigned i = 0; i < rate / TICKS_A_SECOND; i++) {
        if (batches) decoy_batch(rate * held_seconds);
        else decoy_work(calls, rate * held_seconds / 2, sites);
        if (++calls % every) continue;
        pthread_t thread;
        if (strcmp(threads, "short")) handle_request(NULL);
        else if (pthread_create(&thread, NULL, handle_request, NULL) || pthread_join(thread, NULL)) abort();
    }
    if (maps && ticks % 2) decoy_map();
    if (forks && ticks % 20 == 0) {
        int status = 1;
        if (fork() == 0) _exit(!malloc(5000));
        if (wait(&status) < 0 || status) abort();
    }
    ticks++;
}

static void *serve(void *unused) {
    int schedstat = open("/proc/thread-self/schedstat", O_RDONLY);
    for (double due = seconds(CLOCK_MONOTONIC);; due += 1.0 / TICKS_A_SECOND) {
        struct timespec until = {due, (due - (long)due) * 1e9};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
        double started = seconds_not_queued(schedstat), cpu = seconds(CLOCK_THREAD_CPUTIME_ID);
        tick();
        double stall = seconds_not_queued(schedstat) - started;
        if (forks || !strcmp(threads, "short")) /* Its children's queueing cannot be taken off. */
            stall = seconds(CLOCK_THREAD_CPUTIME_ID) - cpu;
        if (stall > longest_stall) longest_stall = stall;
    }
    return unused;
}

static void *answer(void *unused) {
    for (char line[80]; fgets(line, sizeof line, stdin); longest_stall = 0)
        printf("%f %f %lu\n", seconds(CLOCK_PROCESS_CPUTIME_ID), longest_stall, ticks);
    _exit(0);
    return unused;
}

static void *idle(void *unused) {
    for (;;) pause();
    return unused;
}

int main(int argc, char **argv) {
    const char *library = NULL;
    int flags = RTLD_NOW;
    pthread_t thread;
    for (int option; (option = getopt(argc, argv, "a:e:s:h:bmft:i:l:d")) > 0;) {
        if (option == 'a') rate = atoi(optarg);
        if (option == 'e') every = atoi(optarg);
        if (option == 's') sites = atoi(optarg);
        if (option == 'h') held_seconds = atoi(optarg);
        if (option == 'b') batches = 1;
        if (option == 'm') maps = 1;
        if (option == 'f') forks = 1;
        if (option == 't') threads = optarg;
        if (option == 'l') library = optarg;
        if (option == 'd') flags |= RTLD_DEEPBIND;
        for (int n = option == 'i' ? atoi(optarg) : 0; n > 0; n--) pthread_create(&thread, NULL, idle, NULL);
    }
    if (library || strcmp(argv[optind], "vendor_process_frame")) {
        function = dlsym(library ? dlopen(library, flags) : RTLD_DEFAULT, argv[optind]);
        if (!function) return puts(dlerror());
    }
    setlinebuf(stdout);
    puts("ready");
    pthread_create(&thread, NULL, answer, NULL);
    if (strcmp(threads, "worker")) serve(NULL);
    pthread_create(&thread, NULL, serve, NULL);
    idle(NULL);
}
