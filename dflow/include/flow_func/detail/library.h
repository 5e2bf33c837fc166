// What the whole of a UDF's library knows of dflow. UDFs are often written inside namespace
// FlowFunc, so all that is not theirs to use is in dflow_detail.
#ifndef DFLOW_FLOW_FUNC_DETAIL_LIBRARY_H
#define DFLOW_FLOW_FUNC_DETAIL_LIBRARY_H

#include <atomic>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <string>

#include "../../dflow.h"

namespace FlowFunc {
namespace dflow_detail {

// Trivially destructible, since a UDF's static objects may log as the process exits.
struct Library {
    std::atomic<const dflow_api *> api{nullptr};  // null until the first instance starts
    std::atomic<int> instances{0};
    std::atomic<int32_t> log_level{DFLOW_LOG_ERROR};
    char log_header[48] = {};  // written before any of the UDF's objects is made
};

inline Library &TheLibrary() {
    static Library library;
    return library;
}

// The log's level is read once, because asking for it takes the GIL.
inline void Attach(const dflow_context &node) {
    const dflow_api *api = node.api;
    std::snprintf(TheLibrary().log_header, sizeof(Library::log_header), "[device %d, instance %d]",
                  node.device_id, node.instance_id);
    int32_t level = DFLOW_LOG_DEBUG;
    while (level <= DFLOW_LOG_ERROR && !api->log_enabled(level)) ++level;
    TheLibrary().api = api;
    TheLibrary().log_level = level;
    ++TheLibrary().instances;
}

inline void Detach() { --TheLibrary().instances; }

inline bool IsLogged(int32_t level) {
    return level >= TheLibrary().log_level.load(std::memory_order_relaxed);
}

// With no instance alive there may be no interpreter either, so the text goes straight out.
inline void Write(int32_t level, const std::string &text) {
    if (TheLibrary().instances > 0) {
        TheLibrary().api.load()->log(level, text.c_str());
    } else {
        std::puts(text.c_str());
    }
}

inline std::string Format(const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    const int length = format ? std::vsnprintf(nullptr, 0, format, again) : 0;
    va_end(again);
    if (length <= 0) return length < 0 ? format : "";
    std::string text(static_cast<size_t>(length) + 1, '\0');
    std::vsnprintf(&text[0], text.size(), format, arguments);
    text.pop_back();
    return text;
}

inline void Log(int32_t level, const char *file, int line, const char *format, ...) {
    const char *slash = std::strrchr(file, '/');
    const std::string place = (slash ? slash + 1 : file) + (":" + std::to_string(line));
    va_list arguments;
    va_start(arguments, format);
    const std::string text = Format(format, arguments);
    va_end(arguments);
    Write(level, "[" + place + "] " + text);
}

// Logs why a call of the UDF's failed, and gives `code`.
__attribute__((cold, format(printf, 2, 3))) inline int32_t Refuse(int32_t code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const std::string text = Format(format, arguments);
    va_end(arguments);
    Write(DFLOW_LOG_ERROR, text);
    return code;
}

}  // namespace dflow_detail
}  // namespace FlowFunc

#endif
