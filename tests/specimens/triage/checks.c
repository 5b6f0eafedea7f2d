/* A child and then its parent each lose 1,000 bytes three times, with a leak check after each. */
#include <sanitizer/lsan_interface.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

const char *__lsan_default_options(void) { return "use_stacks=0:use_registers=0"; }

int main(void) {
    if (fork()) wait(NULL);
    for (int round = 0; round < 3; round++) {
        void *volatile block = malloc(1000);
        block = NULL;
        __lsan_do_recoverable_leak_check();
    }
}
