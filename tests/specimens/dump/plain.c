/* A process that has allocated a little, and that builds with any C library. */
#include <stdio.h>
#include <stdlib.h>

void *volatile block;

int main(void) {
    block = malloc(1000);
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF) continue;
}
