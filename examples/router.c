/* A service that parses its routing table with libyaml a hundred times a second, and leaks.
 * docs/worked-case.md follows it from the alert to the fix.
 *
 *   cc -O2 examples/router.c -o router -lyaml    (-DFIXED builds it without the leak)
 */
#include <string.h>
#include <unistd.h>
#include <yaml.h>

static const char table[] = "routes:\n"
                            "  - {path: /detect, model: yolo-small, timeout_ms: 40}\n"
                            "  - {path: /segment, model: unet-large, timeout_ms: 120}\n"
                            "  - {path: /embed, model: clip-base, timeout_ms: 25}\n";

__attribute__((noinline)) int count_routes(void) {
    yaml_parser_t parser;
    yaml_event_t event;
    int routes = 0, done = 0;

    yaml_parser_initialize(&parser);
    yaml_parser_set_input_string(&parser, (const unsigned char *)table, sizeof table - 1);
    while (!done && yaml_parser_parse(&parser, &event)) {
        if (event.type == YAML_SCALAR_EVENT && !strcmp((char *)event.data.scalar.value, "path"))
            routes++;
        done = event.type == YAML_STREAM_END_EVENT;
#ifdef FIXED
        yaml_event_delete(&event);
#endif
    }
    yaml_parser_delete(&parser);
    return routes;
}

int main(void) {
    for (pid_t parent = getppid(); getppid() == parent; usleep(10000)) /* Ends with its shell. */
        if (count_routes() != 3) return 1;
}
