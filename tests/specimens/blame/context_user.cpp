// The program's own code, which has debug information.
#include "context.h"
#include "sites.h"

extern "C" void infer() {
    static Context *context = create_context();
    if (!context->enqueueV3()) return;
    for (int layer = 0; layer < 4; layer++) context->profile();
    USE(context);
}
