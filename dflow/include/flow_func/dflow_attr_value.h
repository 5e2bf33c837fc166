// Another name for attr_value.h.
#include "attr_value.h"
