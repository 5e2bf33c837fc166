// Another name for ascend_string.h.
#include "ascend_string.h"
