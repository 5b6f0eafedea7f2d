// A C++ library that loses objects.
#include <string>

#include "sites.h"

namespace vendor {

struct Widget {
    virtual ~Widget();
    char pixels[992] = {1};
};

Widget::~Widget() = default;

struct Factory {
    static void make_widget();
};

void Factory::make_widget() { USE(new Widget); }

}  // namespace vendor
