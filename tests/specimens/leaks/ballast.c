/* A library whose own table is filled as it is loaded. */
#include <string.h>

char ballast[BYTES];

__attribute__((constructor)) static void fill(void) { memset(ballast, 1, sizeof ballast); }
