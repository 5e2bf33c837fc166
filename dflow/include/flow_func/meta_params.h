// What an instance of a UDF is told when it starts.
#ifndef DFLOW_FLOW_FUNC_META_PARAMS_H
#define DFLOW_FLOW_FUNC_META_PARAMS_H

#include <memory>
#include <mutex>

#include "attr_value.h"

namespace FlowFunc {
namespace dflow_detail {
class Instance;
}  // namespace dflow_detail

// Valid on any thread, until the UDF's object has been destroyed.
class MetaParams {
public:
    explicit MetaParams(dflow_context *node = nullptr) : node_(node) {}
    virtual ~MetaParams() = default;

    virtual const char *GetName() const { return node_ ? node_->name : ""; }
    virtual const char *GetWorkPath() const { return node_ ? node_->work_path : ""; }
    virtual size_t GetInputNum() const { return node_ ? node_->inputs : 0; }
    virtual size_t GetOutputNum() const { return node_ ? node_->outputs : 0; }
    virtual int32_t GetRunningDeviceId() const { return node_ ? node_->device_id : 0; }
    virtual int32_t GetRunningInstanceId() const { return node_ ? node_->instance_id : 0; }
    virtual int32_t GetRunningInstanceNum() const { return node_ ? node_->instance_count : 1; }

    // Null if there is no such init param.
    virtual std::shared_ptr<const AttrValue> GetAttr(const char *name) const {
        const dflow_param *param = Find(name);
        if (!param) Miss(DFLOW_NO_PARAM, name, "is not set");
        return param ? std::make_shared<AttrValue>(*param) : nullptr;
    }

    // T is one of the types of AttrValue::GetVal. With FLOW_FUNC_ERR_ATTR_NOT_EXITS or
    // _ATTR_TYPE_MISMATCH, `value` is left as it was.
    template <typename T>
    int32_t GetAttr(const char *name, T &value) const {
        const std::shared_ptr<const AttrValue> attr = GetAttr(name);
        if (!attr) return name ? FLOW_FUNC_ERR_ATTR_NOT_EXITS : FLOW_FUNC_ERR_PARAM_INVALID;
        const int32_t code = attr->GetVal(value);
        return code == FLOW_FUNC_SUCCESS ? code : Miss(code, name, "has another type");
    }

private:
    friend class dflow_detail::Instance;

    // One lock for the library, since all functions of an instance ask the same context.
    static std::mutex &Mutex() {
        static std::mutex mutex;
        return mutex;
    }

    const dflow_param *Find(const char *name) const {
        std::lock_guard<std::mutex> lock(Mutex());
        const dflow_param *param = nullptr;
        if (node_) dflow_get_param(node_, name, -1, &param);
        return param;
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
