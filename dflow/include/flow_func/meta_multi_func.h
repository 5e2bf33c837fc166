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

// Registers functions of the class T, which share one object in each instance.
template <typename T>
class FlowFuncRegistrar {
    template <typename Inputs>
    using Proc = std::function<int32_t(T *, const std::shared_ptr<MetaRunContext> &, const Inputs &)>;
    using Arguments = dflow_detail::Arguments;

public:
    FlowFuncRegistrar &RegProcFunc(const std::string &name, const Proc<dflow_detail::Msgs> &proc) {
        return Add(name, false, proc, &Arguments::msgs);
    }
    FlowFuncRegistrar &RegProcFunc(const std::string &name, const Proc<dflow_detail::Queues> &proc) {
        return Add(name, true, proc, &Arguments::queues);
    }

private:
    template <typename Inputs>
    FlowFuncRegistrar &Add(const std::string &name, bool streams, const Proc<Inputs> &proc,
                           Inputs Arguments::*inputs) {
        const auto call = [proc, inputs](void *object, const Arguments &arguments) {
            return proc(static_cast<T *>(object), arguments.context, arguments.*inputs);
        };
        dflow_detail::Registrations().push_back(
            {name, streams, dflow_detail::KindOf<T>(), &Serves, &Create, &Init, call});
        return *this;
    }

    static bool Serves(const void *, const std::string &) { return true; }
    static std::shared_ptr<void> Create(std::string &) { return std::shared_ptr<T>(new T()); }

    static int32_t Init(void *object, const std::shared_ptr<MetaContext> &context) {
        MetaMultiFunc *udf = static_cast<T *>(object);
        return udf->Init(context);
    }
};

using PROC_FUNC_WITH_CONTEXT = std::function<int32_t(const std::shared_ptr<MetaRunContext> &,
                                                     const std::vector<std::shared_ptr<FlowMsg>> &)>;

// Makes an object, puts its functions in the map by name, and gives FLOW_FUNC_SUCCESS.
using MULTI_FUNC_CREATOR_FUNC = std::function<int32_t(std::shared_ptr<MetaMultiFunc> &,
                                                      std::map<AscendString, PROC_FUNC_WITH_CONTEXT> &)>;

// Call it for each function, as the library loads. False if either argument is null. An instance
// calls `creator` unless an object that it has made already has that function in its map.
inline bool RegisterMultiFunc(const char *name, const MULTI_FUNC_CREATOR_FUNC &creator) noexcept {
    if (!name || !creator) return false;
    struct Made {
        std::shared_ptr<MetaMultiFunc> udf;
        std::map<AscendString, PROC_FUNC_WITH_CONTEXT> procs;

        static bool Serves(const void *object, const std::string &wanted) {
            const auto &all = static_cast<const Made *>(object)->procs;
            const auto found = all.find(wanted.c_str());
            return found != all.end() && found->second;
        }
    };
    const AscendString key(name);
    const auto create = [creator, key](std::string &problem) -> std::shared_ptr<void> {
        const auto made = std::make_shared<Made>();
        const int32_t code = creator(made->udf, made->procs);
        if (code != FLOW_FUNC_SUCCESS) {
            problem = "returned " + std::to_string(code) + ", not 0";
        } else if (!made->udf) {
            problem = "gave null";
        } else if (!Made::Serves(made.get(), key.GetString())) {
            problem = "put no function of that name in its map";
        }
        return problem.empty() ? made : nullptr;
    };
    const auto init = [](void *object, const std::shared_ptr<MetaContext> &context) {
        return static_cast<Made *>(object)->udf->Init(context);
    };
    const auto proc = [key](void *object, const dflow_detail::Arguments &arguments) {
        return static_cast<Made *>(object)->procs.at(key)(arguments.context, arguments.msgs);
    };
    dflow_detail::Registrations().push_back(
        {name, false, dflow_detail::KindOf<Made>(), &Made::Serves, create, init, proc});
    return true;
}

}  // namespace FlowFunc

// FLOW_FUNC_REGISTRAR(Class).RegProcFunc("a", &Class::A).RegProcFunc("b", &Class::B);
#define FLOW_FUNC_REGISTRAR(...) \
    static const auto DFLOW_UNIQUE_ = ::FlowFunc::FlowFuncRegistrar<__VA_ARGS__>()

#endif
