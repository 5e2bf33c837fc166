// printf-style macros that write to the logger "DATAFLOW". The run log is written at any level.
#ifndef DFLOW_FLOW_FUNC_LOG_H
#define DFLOW_FLOW_FUNC_LOG_H

#include "detail/library.h"
#include "flow_func_defines.h"

// A library that does not hold its workspace's path can be shared by copies of the workspace.
#ifdef __FILE_NAME__
#define DFLOW_FILE_ __FILE_NAME__
#else
#define DFLOW_FILE_ __FILE__
#endif

#define DFLOW_LOG_(level, ...)                                                        \
    do {                                                                              \
        if (::FlowFunc::dflow_detail::IsLogged(level)) {                              \
            ::FlowFunc::dflow_detail::Log(level, DFLOW_FILE_, __LINE__, __VA_ARGS__); \
        }                                                                             \
    } while (false)

#define FLOW_FUNC_LOG_DEBUG(...) DFLOW_LOG_(DFLOW_LOG_DEBUG, __VA_ARGS__)
#define FLOW_FUNC_LOG_INFO(...) DFLOW_LOG_(DFLOW_LOG_INFO, __VA_ARGS__)
#define FLOW_FUNC_LOG_WARN(...) DFLOW_LOG_(DFLOW_LOG_WARN, __VA_ARGS__)
#define FLOW_FUNC_LOG_ERROR(...) DFLOW_LOG_(DFLOW_LOG_ERROR, __VA_ARGS__)
#define FLOW_FUNC_RUN_LOG_INFO(...) DFLOW_LOG_(DFLOW_LOG_RUN | DFLOW_LOG_INFO, __VA_ARGS__)
#define FLOW_FUNC_RUN_LOG_ERROR(...) DFLOW_LOG_(DFLOW_LOG_RUN | DFLOW_LOG_ERROR, __VA_ARGS__)

#endif
