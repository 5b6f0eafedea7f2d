/* A service whose use of memory is put together from its arguments.
 *
 *   service churn:4000:2048 leak:6000:96:900
 *
 * Each argument is a habit and its numbers: sizes in bytes, times in seconds. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#define TICK 0.25
#define SLOTS 65536

struct habit {
    char name[16];
    double a, b, c, d; /* Its numbers. */
    double owed, level;
    size_t held;
    void **slot;
};

static void *volatile sink;

static void *filled(size_t size) { return sink = memset(malloc(size), 1, size); }

static void lose(struct habit *h, double bytes, size_t record) {
    for (h->owed += bytes; h->owed >= record; h->owed -= record)
        filled(record - 8); /* malloc's header makes up the rest. */
}

static void hold(struct habit *h, double bytes, size_t buffer) {
    while (h->held < bytes / buffer) h->slot[h->held++] = filled(buffer);
    while (h->held > bytes / buffer + 1) free(h->slot[--h->held]);
}

static void replace(struct habit *h, size_t index, size_t size) {
    free(h->slot[index]);
    h->slot[index] = filled(size);
}

static void act(struct habit *h, double t) {
#define HABIT(text) if (!strcmp(h->name, text))
    HABIT("leak") /* rate, record, from, until */
        if (t >= h->c && (!h->d || t < h->d)) lose(h, h->a * TICK, h->b);
    HABIT("lumps") /* mean rate, lump: at random times */
        if (drand48() < h->a * TICK / h->b) filled(h->b);
    HABIT("bursts") { /* mean rate, mean cycle: busy a quarter of the time */
        if (drand48() < TICK / (h->b * (h->level ? 0.25 : 0.75))) h->level = !h->level;
        lose(h, h->level * 4 * h->a * TICK, 256);
    }
    HABIT("shm") /* rate, mapping */
        for (h->owed += h->a * TICK; h->owed >= h->b; h->owed -= h->b)
            memset(mmap(0, h->b, PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), 1, h->b);
    HABIT("table") /* rate, growth factor: a hash table that is cleared whenever it is enlarged */
        if ((h->owed += h->a * TICK) > h->level)
            replace(h, 0, h->level = fmax(65536, h->level * h->b));
    HABIT("step") /* size, at */
        if (t >= h->b && !h->held++) filled(h->a);
    HABIT("churn") { /* entries, largest */
        while (h->held < h->a) replace(h, h->held++, 16 + drand48() * h->b);
        for (int i = 0; i < 50; i++) replace(h, drand48() * h->a, 16 + drand48() * h->b);
    }
    HABIT("cache") /* keys, value, requests a second, skew */
        for (h->owed += h->c * TICK; h->owed >= 1; h->owed--) {
            size_t key = pow(drand48(), h->d) * h->a;
            if (!h->slot[key]) replace(h, key, h->b);
        }
    HABIT("sine") /* height, period, phase */
        hold(h, h->a / 2 * (1 - cos(2 * M_PI * t / h->b + h->c)), 1 << 17);
    HABIT("batch") { /* mean height, period, share of the period spent growing */
        double phase = fmod(t, h->b) / h->b;
        if (phase >= h->c || !h->level) h->level = h->a * (0.7 + 0.6 * drand48());
        hold(h, phase < h->c ? h->level * phase / h->c : 0, 1 << 18);
    }
    HABIT("walk") { /* mean, deviation, seconds to forget */
        double kick = (drand48() - 0.5) * sqrt(24 * TICK / h->c) * h->b;
        h->level += kick - h->level * TICK / h->c;
        hold(h, fmax(0, h->a + h->level), 1 << 17);
    }
}

int main(int argc, char **argv) {
    struct habit *habits = calloc(argc, sizeof *habits);
    for (int i = 1; i < argc; i++) {
        struct habit *h = &habits[i];
        sscanf(argv[i], "%15[a-z]:%lf:%lf:%lf:%lf", h->name, &h->a, &h->b, &h->c, &h->d);
        h->slot = calloc(SLOTS, sizeof *h->slot);
        srand48(h->a + h->b + h->c + i);
    }
    struct timespec next;
    clock_gettime(CLOCK_MONOTONIC, &next);
    for (double t = 0;; t += TICK) {
        for (int i = 1; i < argc; i++) act(&habits[i], t);
        next.tv_nsec += TICK * 1e9;
        next.tv_sec += next.tv_nsec / 1000000000;
        next.tv_nsec %= 1000000000;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL);
    }
}
