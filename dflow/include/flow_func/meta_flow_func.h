// A UDF with one function, in the source interface of CANN DataFlow. docs/cann-cpp.md is the manual.
#ifndef DFLOW_FLOW_FUNC_META_FLOW_FUNC_H
#define DFLOW_FLOW_FUNC_META_FLOW_FUNC_H

#include "detail/node.h"

namespace FlowFunc {

// A code other than FLOW_FUNC_SUCCESS from Init or Proc, or an exception, ends the instance.
class MetaFlowFunc {
public:
    virtual ~MetaFlowFunc() = default;

    virtual int32_t Init() { return FLOW_FUNC_SUCCESS; }
    // With no messages, another function has raised an exception: see GetException.
    virtual int32_t Proc(const std::vector<std::shared_ptr<FlowMsg>> &inputs) = 0;
    // dflow never calls this.
    virtual int32_t ResetFlowFuncState() { return FLOW_FUNC_ERR_NOT_SUPPORT; }

    // dflow calls this before Init. A unit test, or a UDF that wraps another, calls it itself.
    void SetContext(MetaContext *context) { context_ = context; }

protected:
    MetaContext *context_ = nullptr;
};

using FLOW_FUNC_CREATOR_FUNC = std::function<std::shared_ptr<MetaFlowFunc>()>;

// Call it as the library loads. `creator` makes each instance's object. False if either is null.
inline bool RegisterFlowFunc(const char *name, const FLOW_FUNC_CREATOR_FUNC &creator) noexcept {
    if (!name || !creator) return false;
    const auto create = [creator](std::string &problem) -> std::shared_ptr<void> {
        problem = "gave null";
        return creator();
    };
    const auto init = [](void *object, const std::shared_ptr<MetaContext> &context) {
        MetaFlowFunc *udf = static_cast<MetaFlowFunc *>(object);
        udf->SetContext(context.get());
        return udf->Init();
    };
    const auto proc = [](void *object, const dflow_detail::Arguments &arguments) {
        return static_cast<MetaFlowFunc *>(object)->Proc(arguments.msgs);
    };
    dflow_detail::Registrations().push_back({name, false, nullptr, nullptr, create, init, proc});
    return true;
}

namespace dflow_detail {

template <typename T>
bool RegisterClass(const std::string &name) {
    return RegisterFlowFunc(name.c_str(), [] { return std::shared_ptr<T>(new T()); });
}

}  // namespace dflow_detail
}  // namespace FlowFunc

// REGISTER_FLOW_FUNC("func_name", Class);
#define REGISTER_FLOW_FUNC(name, ...) \
    static const bool DFLOW_UNIQUE_ = ::FlowFunc::dflow_detail::RegisterClass<__VA_ARGS__>(name)

#endif
