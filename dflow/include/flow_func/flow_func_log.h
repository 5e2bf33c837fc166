// printf-style macros and calls that write to the logger "DATAFLOW".
// The run log is written at any level.
#ifndef DFLOW_FLOW_FUNC_LOG_H
#define DFLOW_FLOW_FUNC_LOG_H

#include "detail/library.h"
#include "flow_func_defines.h"

namespace FlowFunc {

enum class FlowFuncLogType { DEBUG_LOG = 0, RUN_LOG = 1 };

// A workspace that is built with -DDEBUG must still compile.
#pragma push_macro("DEBUG")
#pragma push_macro("INFO")
#pragma push_macro("WARN")
#pragma push_macro("ERROR")
#undef DEBUG
#undef INFO
#undef WARN
#undef ERROR
enum class FlowFuncLogLevel { DEBUG = 0, INFO = 1, WARN = 2, ERROR = 3 };
#pragma pop_macro("DEBUG")
#pragma pop_macro("INFO")
#pragma pop_macro("WARN")
#pragma pop_macro("ERROR")

#define DFLOW_LOGGER_CALL_(Name, level)          \
    virtual void Name(const char *format, ...) { \
        va_list arguments;                       \
        va_start(arguments, format);             \
        Write(level, format, arguments);         \
        va_end(arguments);                       \
    }

// What the macros do, for a UDF that has macros of its own. It adds no file or line.
class FlowFuncLogger {
public:
    explicit FlowFuncLogger(FlowFuncLogType type = FlowFuncLogType::DEBUG_LOG) : type_(type) {}
    virtual ~FlowFuncLogger() = default;

    // These two are never destroyed, since a UDF's static objects may log as the process exits.
    static FlowFuncLogger &GetLogger(FlowFuncLogType type) {
        static FlowFuncLogger *const debug = new FlowFuncLogger(FlowFuncLogType::DEBUG_LOG);
        static FlowFuncLogger *const run = new FlowFuncLogger(FlowFuncLogType::RUN_LOG);
        return type == FlowFuncLogType::RUN_LOG ? *run : *debug;
    }

    // Names the instance, as in "[device 0, instance 1]". Empty until one has started.
    static const char *GetLogExtHeader() { return dflow_detail::TheLibrary().log_header; }

    virtual bool IsLogEnable(FlowFuncLogLevel level) {
        return dflow_detail::IsLogged(Flagged(static_cast<int32_t>(level)));
    }

    DFLOW_LOGGER_CALL_(Debug, DFLOW_LOG_DEBUG)
    DFLOW_LOGGER_CALL_(Info, DFLOW_LOG_INFO)
    DFLOW_LOGGER_CALL_(Warn, DFLOW_LOG_WARN)
    DFLOW_LOGGER_CALL_(Error, DFLOW_LOG_ERROR)

private:
    int32_t Flagged(int32_t level) const {
        return type_ == FlowFuncLogType::RUN_LOG && level > DFLOW_LOG_DEBUG ? level | DFLOW_LOG_RUN : level;
    }

    void Write(int32_t level, const char *format, va_list arguments) const {
        if (!dflow_detail::IsLogged(Flagged(level))) return;
        dflow_detail::Write(Flagged(level), dflow_detail::Format(format, arguments));
    }

    FlowFuncLogType type_;
};

#undef DFLOW_LOGGER_CALL_

}  // namespace FlowFunc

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
