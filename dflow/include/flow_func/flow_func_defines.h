// The codes that a UDF returns, and that its calls give.
#ifndef DFLOW_FLOW_FUNC_DEFINES_H
#define DFLOW_FLOW_FUNC_DEFINES_H

#include <cstddef>
#include <cstdint>

#ifndef FLOW_FUNC_VISIBILITY
#define FLOW_FUNC_VISIBILITY __attribute__((visibility("default")))
#endif

namespace FlowFunc {

constexpr int32_t FLOW_FUNC_SUCCESS = 0;
constexpr int32_t FLOW_FUNC_FAILED = 564000;

constexpr int32_t FLOW_FUNC_STATUS_REDEPLOYING = 564003;
constexpr int32_t FLOW_FUNC_STATUS_EXIT = 564004;

constexpr int32_t FLOW_FUNC_ERR_PARAM_INVALID = 164000;
constexpr int32_t FLOW_FUNC_ERR_ATTR_NOT_EXITS = 164001;  // CANN's spelling
constexpr int32_t FLOW_FUNC_ERR_ATTR_TYPE_MISMATCH = 164002;
constexpr int32_t FLOW_FUNC_ERR_DATA_ALIGN_FAILED = 364000;
constexpr int32_t FLOW_FUNC_ERR_TIME_OUT_ERROR = 564001;
constexpr int32_t FLOW_FUNC_ERR_NOT_SUPPORT = 564002;
constexpr int32_t FLOW_FUNC_ERR_DRV_ERROR = 564100;
constexpr int32_t FLOW_FUNC_ERR_MEM_BUF_ERROR = 564101;
constexpr int32_t FLOW_FUNC_ERR_QUEUE_ERROR = 564102;
constexpr int32_t FLOW_FUNC_ERR_EVENT_ERROR = 564103;
constexpr int32_t FLOW_FUNC_ERR_USER_DEFINE_START = 9900000;
constexpr int32_t FLOW_FUNC_ERR_USER_DEFINE_END = 9999999;

}  // namespace FlowFunc

#endif
