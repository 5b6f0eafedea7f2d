/* Preloaded: keeps $MARKER, reversed, on the heap, so that it is nowhere else in the process. */
#include <stdlib.h>
#include <string.h>

char *volatile marker;

__attribute__((constructor)) static void plant(void) {
    const char *text = getenv("MARKER");
    size_t length = strlen(text);
    marker = calloc(1, length + 1);
    for (size_t i = 0; i < length; i++) marker[i] = text[length - 1 - i];
}
