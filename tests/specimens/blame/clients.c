/* Callers of real libraries that forget one call. With MEND set, they do not. */
#include <expat.h>
#include <libxml/parser.h>
#include <libxml/xpath.h>
#include <openssl/evp.h>
#include <openssl/ssl.h>
#include <perfmon/pfmlib.h>
#include <sqlite3.h>
#include <string.h>
#include <yaml.h>
#include <zlib.h>

#define MENDED getenv("MEND")

static const char XML[] = "<order id='7'><item sku='a1'>camera</item><item>lens</item></order>";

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
    if (MENDED) free(name);
}

void parse_document(void) {
    static const unsigned char text[] = "name: camera\nsize: [1920, 1080]\n";
    yaml_parser_t parser;
    yaml_event_t event;
    yaml_parser_initialize(&parser);
    yaml_parser_set_input_string(&parser, text, sizeof text - 1);
    while (yaml_parser_parse(&parser, &event) && event.type != YAML_STREAM_END_EVENT)
        if (MENDED) yaml_event_delete(&event);
    yaml_parser_delete(&parser);
}

void read_order(void) {
    xmlDocPtr document = xmlReadMemory(XML, sizeof XML - 1, "order.xml", NULL, 0);
    if (!document) abort();
    if (MENDED) xmlFreeDoc(document);
}

void query_order(void) {
    xmlDocPtr document = xmlReadMemory(XML, sizeof XML - 1, "order.xml", NULL, 0);
    xmlXPathContextPtr context = xmlXPathNewContext(document);
    xmlXPathObjectPtr items = xmlXPathEvalExpression(BAD_CAST "//item", context);
    if (MENDED) xmlXPathFreeObject(items);
    xmlXPathFreeContext(context);
    xmlFreeDoc(document);
}

void stream_order(void) {
    XML_Parser parser = XML_ParserCreate(NULL);
    if (!XML_Parse(parser, XML, sizeof XML - 1, 1)) abort();
    if (MENDED) XML_ParserFree(parser);
}

void accept_connection(void) {
    static SSL_CTX *context;
    if (!context) context = SSL_CTX_new(TLS_server_method());
    SSL *connection = SSL_new(context);
    if (!connection) abort();
    if (MENDED) SSL_free(connection);
}

void make_key(void) {
    EVP_PKEY *key = NULL;
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_id(EVP_PKEY_X25519, NULL);
    if (EVP_PKEY_keygen_init(context) < 1 || EVP_PKEY_keygen(context, &key) < 1) abort();
    if (MENDED) EVP_PKEY_free(key);
    EVP_PKEY_CTX_free(context);
}

void run_query(void) {
    static sqlite3 *database;
    if (!database) sqlite3_open(":memory:", &database);
    sqlite3_stmt *statement;
    sqlite3_prepare_v2(database, "select count(*) from sqlite_master", -1, &statement, NULL);
    sqlite3_step(statement);
    if (MENDED) sqlite3_finalize(statement);
}

void compress_order(void) {
    unsigned char output[256];
    z_stream stream = {(Bytef *)XML, sizeof XML, .next_out = output, .avail_out = sizeof output};
    if (deflateInit(&stream, 6) || deflate(&stream, Z_FINISH) != Z_STREAM_END) abort();
    if (MENDED) deflateEnd(&stream);
}
