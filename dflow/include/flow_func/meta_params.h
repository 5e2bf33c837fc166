// What an instance of a UDF is told when it starts.
#ifndef DFLOW_FLOW_FUNC_META_PARAMS_H
#define DFLOW_FLOW_FUNC_META_PARAMS_H

#include <mutex>
#include <vector>

#include "ascend_string.h"
#include "flow_func_defines.h"
#include "tensor_data_type.h"

namespace FlowFunc {
namespace dflow_detail {

class Instance;

// Each is false if the param is of another type.
inline bool Read(const dflow_param &param, bool &value) {
    value = param.integer != 0;
    return param.kind == DFLOW_PARAM_BOOL;
}
inline bool Read(const dflow_param &param, int64_t &value) {
    value = param.integer;
    return param.kind == DFLOW_PARAM_INT;
}
inline bool Read(const dflow_param &param, float &value) {
    value = static_cast<float>(param.real);
    return param.kind == DFLOW_PARAM_FLOAT;
}
inline bool Read(const dflow_param &param, AscendString &value) {
    value = AscendString(param.text, param.count);
    return param.kind == DFLOW_PARAM_STRING;
}
inline bool Read(const dflow_param &param, TensorDataType &value) {
    value = static_cast<TensorDataType>(param.integer);
    return param.kind == DFLOW_PARAM_DTYPE;
}
template <typename T>
bool Read(const dflow_param &param, std::vector<T> &values) {
    if (param.kind != DFLOW_PARAM_LIST) return false;
    for (size_t i = 0; i < param.count; ++i) {
        T item = T();
        if (!Read(param.items[i], item)) return false;
        values.push_back(item);
    }
    return true;
}

}  // namespace dflow_detail

// Valid on any thread, until the UDF's object has been destroyed.
class MetaParams {
public:
    explicit MetaParams(dflow_context *node) : node_(node) {}

    const char *GetName() const { return node_->name; }
    const char *GetWorkPath() const { return node_->work_path; }
    size_t GetInputNum() const { return node_->inputs; }
    size_t GetOutputNum() const { return node_->outputs; }
    int32_t GetRunningDeviceId() const { return node_->device_id; }
    int32_t GetRunningInstanceId() const { return node_->instance_id; }
    int32_t GetRunningInstanceNum() const { return node_->instance_count; }

    // T is bool, int64_t, float, AscendString, TensorDataType, a vector of one of those, or a
    // vector of vectors of int64_t. With FLOW_FUNC_ERR_ATTR_NOT_EXITS or _ATTR_TYPE_MISMATCH,
    // `value` is left as it was.
    template <typename T>
    int32_t GetAttr(const char *name, T &value) const {
        const dflow_param *param = nullptr;
        const int32_t code = Find(name, &param);
        if (code != DFLOW_OK) return Miss(code, name, "is not set");
        T found = T();
        if (!dflow_detail::Read(*param, found)) return Miss(DFLOW_WRONG_TYPE, name, "has another type");
        value = std::move(found);
        return FLOW_FUNC_SUCCESS;
    }

private:
    friend class dflow_detail::Instance;

    // One lock for the library, since all functions of an instance ask the same context.
    static std::mutex &Mutex() {
        static std::mutex mutex;
        return mutex;
    }

    int32_t Find(const char *name, const dflow_param **param) const {
        std::lock_guard<std::mutex> lock(Mutex());
        return dflow_get_param(node_, name, -1, param);
    }

    // Asking for an optional param is no error, so this is told only if Init fails.
    int32_t Miss(int32_t code, const char *name, const char *problem) const {
        std::lock_guard<std::mutex> lock(Mutex());
        last_miss_ = std::string("; the init param '") + (name ? name : "") + "' " + problem;
        return code;
    }

    std::string LastMiss() const {
        std::lock_guard<std::mutex> lock(Mutex());
        return last_miss_;
    }

    dflow_context *node_;
    mutable std::string last_miss_;
};

}  // namespace FlowFunc

#endif
