/* Two real leaks: callers that forget to release what a real library hands them. */
#include <perfmon/pfmlib.h>
#include <string.h>
#include <yaml.h>

void encode_event(void) {
    static int initialised;
    if (!initialised++) {
        setenv("LIBPFM_FORCE_PMU", "perf", 1);
        pfm_initialize();
    }
    char *name = NULL;
    uint64_t codes[8];
    pfm_pmu_encode_arg_t request = {.codes = codes, .count = 8, .fstr = &name, .size = sizeof request};
    if (pfm_get_os_event_encoding("PERF_COUNT_SW_CPU_CLOCK", PFM_PLM3, PFM_OS_NONE, &request)) abort();
}

void parse_document(void) {
    static const unsigned char text[] = "name: camera\nsize: [1920, 1080]\n";
    yaml_parser_t parser;
    yaml_event_t event;
    yaml_parser_initialize(&parser);
    yaml_parser_set_input_string(&parser, text, sizeof text - 1);
    while (yaml_parser_parse(&parser, &event) && event.type != YAML_STREAM_END_EVENT) continue;
    yaml_parser_delete(&parser);
}
