// A UDF with several functions, in the source interface of CANN DataFlow. docs/cann-cpp.md is the
// manual.
#ifndef DFLOW_FLOW_FUNC_META_MULTI_FUNC_H
#define DFLOW_FLOW_FUNC_META_MULTI_FUNC_H

#include "detail/node.h"

namespace FlowFunc {

// Its functions share one object and one Init. A code other than FLOW_FUNC_SUCCESS from any of
// them, or an exception, ends the instance.
class MetaMultiFunc {
public:
    virtual ~MetaMultiFunc() = default;

    virtual int32_t Init(const std::shared_ptr<MetaParams> &) { return FLOW_FUNC_SUCCESS; }
    // dflow never calls this.
    virtual int32_t ResetFlowFuncState(const std::shared_ptr<MetaParams> &) {
        return FLOW_FUNC_ERR_NOT_SUPPORT;
    }
};

namespace dflow_detail {

template <typename T>
class Registrar {
    template <typename Inputs>
    using Proc = std::function<int32_t(T *, const std::shared_ptr<MetaRunContext> &, const Inputs &)>;

public:
    Registrar &RegProcFunc(const std::string &name, const Proc<Msgs> &proc) {
        return Add(name, false, proc, &Arguments::msgs);
    }
    Registrar &RegProcFunc(const std::string &name, const Proc<Queues> &proc) {
        return Add(name, true, proc, &Arguments::queues);
    }

private:
    template <typename Inputs>
    Registrar &Add(const std::string &name, bool streams, const Proc<Inputs> &proc,
                   Inputs Arguments::*inputs) {
        const auto call = [proc, inputs](void *object, const Arguments &arguments) {
            return proc(static_cast<T *>(object), arguments.context, arguments.*inputs);
        };
        Registrations().push_back(Registration{name, streams, true, &Create<T>, &Init, call});
        return *this;
    }

    static int32_t Init(void *object, const std::shared_ptr<MetaContext> &context) {
        MetaMultiFunc *udf = static_cast<T *>(object);
        return udf->Init(context);
    }
};

}  // namespace dflow_detail
}  // namespace FlowFunc

// FLOW_FUNC_REGISTRAR(Class).RegProcFunc("a", &Class::A).RegProcFunc("b", &Class::B);
#define FLOW_FUNC_REGISTRAR(...) \
    static const auto DFLOW_UNIQUE_ = ::FlowFunc::dflow_detail::Registrar<__VA_ARGS__>()

#endif
