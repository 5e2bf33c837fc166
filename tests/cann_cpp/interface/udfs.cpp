// One translation unit, since each costs seconds.
#include "../workspace/common.h"
#include "flow_func/dflow_attr_value.h"
#include "flow_func/flow_func_ascend_string.h"
#include "flow_func/meta_flow_func.h"

using namespace FlowFunc;
using Type = TensorDataType;
using Context = std::shared_ptr<MetaRunContext>;

#include "packs.h"
#include "registering.h"
#include "threads.h"
