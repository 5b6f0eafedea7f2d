/* A process to dump: subject RESIDENT_MIB RESERVED_MIB THREADS [busy]
 *
 * Every kind of memory holds a marker, built at run time so that it is in no file.
 *   pause    answers the longest time, in seconds, that it did not run since the last answer
 *   signals  answers how many SIGRTMIN and SIGCONT it has handled
 *   shared   maps 256 MiB of shared memory and touches one page
 *   scatter  touches every other page of 64 MiB
 *   hide     marks the page of the resident marker MADV_DONTDUMP
 *   far      touches a page 1,500 MiB further into the reservation
 *   mappings makes 20,000 mappings of one page each
 *   rewrite  starts a thread that keeps changing every resident page
 *   deny     installs a seccomp filter that kills for restart_syscall, in a sleeping thread
 *   allow    does the same with a filter that kills only for reboot
 *   leave    ends the main thread; another one answers from then on
 * With `busy`, one thread keeps two distant counters equal, and another starts threads and maps
 * and unmaps memory.
 */
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define MIB (1UL << 20)

char *in_heap, *in_arena, *in_resident, *in_reserve, *in_secret, *in_protected, *in_shared;
char *in_far, *scattered, in_data[64] = "initial";
volatile long *first_counter, *second_counter;
static atomic_long longest_ns, beats, realtime_signals, continue_signals;
static pthread_barrier_t started;

static char *mark(char *place, const char *kind) {
    for (char *at = stpcpy(stpcpy(place, "marker-"), kind); at-- > place;)
        *at = *at == '-' ? '-' : *at - 32;
    return place;
}

static char *map(size_t size, int flags) {
    char *memory = mmap(0, size, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) abort();
    madvise(memory, size, MADV_NOHUGEPAGE);
    return memory;
}

static long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

static void *keep_time(void *unused) {
    for (long before = now_ns(), now;; before = now, beats++) {
        usleep(1000);
        if ((now = now_ns()) - before > longest_ns) longest_ns = now - before;
    }
    return unused;
}

__attribute__((noipa)) void wait_for_ever(void) {
    pthread_barrier_wait(&started);
    for (;;) pause();
}

__attribute__((noipa)) void *worker(void *is_first) {
    if (is_first) in_arena = mark(malloc(100), "arena");
    wait_for_ever();
    return mark(in_data, "unreached");
}

static void *count(void *unused) {
    for (;; usleep(20)) ++*first_counter, ++*second_counter;
    return unused;
}

static void *rewrite(void *unused) {
    for (;; usleep(50000))
        for (volatile long *at = first_counter + 1; at < second_counter; at += 512) ++*at;
    return unused;
}

static void *nothing(void *unused) { return unused; }

static void *churn(void *unused) {
    for (pthread_t thread;; usleep(200)) {
        char *memory = memset(map(MIB / 4, MAP_PRIVATE), 1, MIB / 4);
        if (!pthread_create(&thread, 0, nothing, 0)) pthread_join(thread, 0);
        munmap(memory, MIB / 4);
    }
    return unused;
}

static void on_signal(int number) { ++*(number == SIGCONT ? &continue_signals : &realtime_signals); }

static void fill_memory(size_t resident, size_t reserved) {
    in_heap = mark(malloc(100), "heap");
    mark(in_data, "data");
    unsigned long *words = (unsigned long *)map(resident, MAP_PRIVATE);
    for (size_t i = 0; i < resident / sizeof *words; i++) words[i] = i / 8 * 0x9e3779b97f4a7c15;
    in_resident = mark((char *)words + resident / 2, "resident");
    first_counter = (long *)words, second_counter = (long *)words + resident / sizeof *words - 1;
    *first_counter = *second_counter = 0;
    if (reserved)
        in_reserve = mark(map(reserved, MAP_PRIVATE | MAP_NORESERVE) + reserved / 2, "reserve");
    in_shared = mark(map(MIB, MAP_SHARED), "shared");
    madvise(in_secret = mark(map(MIB, MAP_PRIVATE), "secret"), MIB, MADV_DONTDUMP);
    mprotect(in_protected = mark(map(MIB, MAP_PRIVATE), "protected"), MIB, PROT_NONE);
}

static void forbid(int call) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) abort();
}

static void *sleep_under_filter(void *call) {
    forbid((long)call);
    puts("ok");
    for (;;) sleep(1000);
}

static void *serve(void *unused);

static void answer(const char *line) {
    pthread_t thread;
    if (!strcmp(line, "leave\n")) {
        pthread_create(&thread, 0, serve, 0);
        puts("ok");
        pthread_exit(0);
    } else if (!strcmp(line, "deny\n") || !strcmp(line, "allow\n")) {
        long call = *line == 'd' ? SYS_restart_syscall : SYS_reboot;
        pthread_create(&thread, 0, sleep_under_filter, (void *)call);
    } else if (!strcmp(line, "pause\n")) {
        for (long seen = beats; beats < seen + 2;) usleep(500);
        printf("%f\n", atomic_exchange(&longest_ns, 0) / 1e9);
    } else if (!strcmp(line, "signals\n")) {
        printf("%ld %ld\n", (long)realtime_signals, (long)continue_signals);
    } else {
        if (!strcmp(line, "shared\n")) *map(256 * MIB, MAP_SHARED) = 1;
        if (!strcmp(line, "far\n")) in_far = mark(in_reserve + 1500 * MIB, "far");
        if (!strcmp(line, "rewrite\n")) pthread_create(&thread, 0, rewrite, 0);
        if (!strcmp(line, "hide\n")) madvise(in_resident, 1, MADV_DONTDUMP);
        if (!strcmp(line, "scatter\n")) {
            scattered = map(64 * MIB, MAP_PRIVATE);
            for (size_t at = 0; at < 64 * MIB; at += 2 * getpagesize()) scattered[at] = 7;
        }
        if (!strcmp(line, "mappings\n")) {
            char *pages = memset(map(20000UL * getpagesize(), MAP_PRIVATE), 1, 20000UL * getpagesize());
            for (long i = 0; i < 20000; i += 2) mprotect(pages + i * getpagesize(), 1, PROT_READ);
        }
        puts("ok");
    }
}

static void *serve(void *unused) {
    for (char line[64]; fgets(line, sizeof line, stdin);) answer(line);
    exit(unused != 0);
}

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_attr_t small_stack;
    pthread_attr_init(&small_stack);
    pthread_attr_setstacksize(&small_stack, MIB / 4);
    signal(SIGRTMIN, on_signal);
    signal(SIGCONT, on_signal);
    fill_memory(atol(argv[1]) * MIB, atol(argv[2]) * MIB);
    long workers = atol(argv[3]);
    pthread_barrier_init(&started, 0, workers + 1);
    for (long i = 0; i < workers; i++) pthread_create(&thread, &small_stack, worker, (void *)(long)!i);
    pthread_barrier_wait(&started);
    pthread_create(&thread, &small_stack, keep_time, 0);
    if (argc > 4) {
        pthread_create(&thread, &small_stack, count, 0);
        pthread_create(&thread, &small_stack, churn, 0);
    }
    setvbuf(stdout, 0, _IOLBF, 0);
    puts("ready");
    serve(0);
}
