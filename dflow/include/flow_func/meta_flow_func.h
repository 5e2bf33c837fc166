// A UDF with one function, in the source interface of CANN DataFlow. docs/cann-cpp.md is the manual.
#ifndef DFLOW_FLOW_FUNC_META_FLOW_FUNC_H
#define DFLOW_FLOW_FUNC_META_FLOW_FUNC_H

#include "detail/node.h"

namespace FlowFunc {
namespace dflow_detail {
template <typename T>
struct Single;
}  // namespace dflow_detail

// A code other than FLOW_FUNC_SUCCESS from Init or Proc, or an exception, ends the instance.
class MetaFlowFunc {
public:
    virtual ~MetaFlowFunc() = default;

    virtual int32_t Init() { return FLOW_FUNC_SUCCESS; }
    // With no messages, another function has raised an exception: see GetException.
    virtual int32_t Proc(const std::vector<std::shared_ptr<FlowMsg>> &inputs) = 0;
    // dflow never calls this.
    virtual int32_t ResetFlowFuncState() { return FLOW_FUNC_ERR_NOT_SUPPORT; }

protected:
    MetaContext *context_ = nullptr;  // set before Init

private:
    template <typename T>
    friend struct dflow_detail::Single;
};

namespace dflow_detail {

template <typename T>
struct Single {
    static bool Register(const std::string &name) {
        Registrations().push_back(Registration{name, false, false, &Create<T>, &Init, &Proc});
        return true;
    }

    static int32_t Init(void *object, const std::shared_ptr<MetaContext> &context) {
        MetaFlowFunc *udf = static_cast<T *>(object);
        udf->context_ = context.get();
        return udf->Init();
    }

    static int32_t Proc(void *object, const Arguments &arguments) {
        MetaFlowFunc *udf = static_cast<T *>(object);
        return udf->Proc(arguments.msgs);
    }
};

}  // namespace dflow_detail
}  // namespace FlowFunc

// REGISTER_FLOW_FUNC("func_name", Class);
#define REGISTER_FLOW_FUNC(name, ...) \
    static const bool DFLOW_UNIQUE_ = ::FlowFunc::dflow_detail::Single<__VA_ARGS__>::Register(name)

#endif
