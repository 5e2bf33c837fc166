// The registered functions of a library, and the node of dflow.h that runs them.
#ifndef DFLOW_FLOW_FUNC_DETAIL_NODE_H
#define DFLOW_FLOW_FUNC_DETAIL_NODE_H

#include <cxxabi.h>

#include <cstdlib>
#include <exception>
#include <functional>
#include <map>
#include <typeinfo>

#include "../flow_func_log.h"
#include "../flow_msg_queue.h"
#include "../meta_context.h"

#define DFLOW_JOIN_(a, b) a##b
#define DFLOW_NUMBERED_(name, number) DFLOW_JOIN_(name, number)
#define DFLOW_UNIQUE_ DFLOW_NUMBERED_(dflow_registered_, __COUNTER__) __attribute__((unused))

namespace FlowFunc {
namespace dflow_detail {

using Queues = std::vector<std::shared_ptr<FlowMsgQueue>>;

// What a function is called with.
struct Arguments {
    std::shared_ptr<MetaRunContext> context;
    Msgs msgs;
    Queues queues;
};

// How one function gets its object, and is called.
struct Registration {
    std::string name;
    bool streams;
    // The functions of one kind share an object, if it `serves` them. Null for one that never shares.
    const void *kind;
    bool (*serves)(const void *object, const std::string &name);
    // Gives null, and sets `problem`, if it fails.
    std::function<std::shared_ptr<void>(std::string &problem)> create;
    int32_t (*init)(void *object, const std::shared_ptr<MetaContext> &context);
    std::function<int32_t(void *object, const Arguments &arguments)> proc;
};

template <typename T>
const void *KindOf() {
    static char kind;
    return &kind;
}

// Hidden, or the dynamic linker could merge those of two libraries.
__attribute__((visibility("hidden"))) inline std::vector<Registration> &Registrations() {
    static std::vector<Registration> registrations;
    return registrations;
}

#ifdef __cpp_exceptions
// Only inside a handler.
inline std::string DescribeThrown(const char *what) {
    const std::type_info *type = abi::__cxa_current_exception_type();
    int status = 0;
    char *name = type ? abi::__cxa_demangle(type->name(), nullptr, nullptr, &status) : nullptr;
    const std::string text = name ? name : "an exception";
    std::free(name);
    return what ? text + ": " + what : text;
}
#endif

// Gives `body()`, and turns what it throws into the failure of the call.
template <typename Body>
int32_t Guarded(dflow_context *context, Body body) {
#ifdef __cpp_exceptions
    std::string thrown;
    try {
        return body();
    } catch (const Closing &) {
        return DFLOW_CLOSING;
#ifdef __GLIBCXX__
    } catch (const abi::__forced_unwind &) {  // the thread is being ended, and must be let go
        throw;
#endif
    } catch (const std::exception &error) {
        thrown = DescribeThrown(error.what());
    } catch (const std::string &text) {
        thrown = "a string: " + text;
    } catch (const char *text) {
        thrown = std::string("a string: ") + (text ? text : "");
    } catch (...) {
        thrown = DescribeThrown(nullptr);
    }
    return dflow_fail(context, "it threw %s", thrown.c_str());
#else
    static_cast<void>(context);
    return body();
#endif
}

// The objects of one instance of a process point.
class Instance {
public:
    static int32_t Init(dflow_context *node, void **state) {
        std::unique_ptr<Instance> instance(new Instance(node));
        for (uint32_t i = 0; i < node->function_count; ++i) {
            DFLOW_TRY(Guarded(node, [&] { return instance->Start(node, i); }));
        }
        *state = instance.release();
        return DFLOW_OK;
    }

    static int32_t Process(dflow_context *context, void *state) {
        Function &function = static_cast<Instance *>(state)->functions_[context->function];
        const Invocation::Scope scope(*function.call, context, false);
        const int32_t code = Guarded(context, [&] { return Run(function, context); });
        function.arguments.msgs.clear();
        return code;
    }

    static void Destroy(void *state) { delete static_cast<Instance *>(state); }

    Instance(const Instance &) = delete;
    Instance &operator=(const Instance &) = delete;

    ~Instance() {
        for (Function &function : functions_) {
            if (function.call) function.call->Close();
        }
        for (Function &function : functions_) function.object.reset();  // these may use the rest
        Detach();
    }

private:
    struct Function {
        Registration registration;
        std::shared_ptr<Invocation> call;
        Arguments arguments;
        std::shared_ptr<void> object;
    };

    explicit Instance(dflow_context *node) : functions_(node->function_count) { Attach(*node); }

    static int32_t Find(dflow_context *node, const char *name, Registration &found) {
        std::string names;
        int count = 0;
        for (const Registration &each : Registrations()) {
            names += (names.empty() ? "'" : ", '") + each.name + "'";
            if (each.name == name && count++ == 0) found = each;
        }
        if (count > 1) return dflow_fail(node, "the func_name '%s' is registered %d times", name, count);
        if (count == 1) return DFLOW_OK;
        return dflow_fail(node, "the func_name '%s' is not registered; the library registers %s", name,
                          names.empty() ? "nothing" : names.c_str());
    }

    int32_t Start(dflow_context *node, uint32_t index) {
        Function &function = functions_[index];
        const Registration &registration = function.registration;
        DFLOW_TRY(Find(node, node->function_names[index], function.registration));
        function.call = std::make_shared<Invocation>(node, index, registration.streams);
        const auto context = std::make_shared<MetaContext>(node, function.call);
        function.arguments.context = context;
        for (uint32_t i = 0; registration.kind && i < index; ++i) {
            if (functions_[i].registration.kind == registration.kind &&
                registration.serves(functions_[i].object.get(), registration.name)) {
                function.object = functions_[i].object;
                return DFLOW_OK;
            }
        }
        const Invocation::Scope scope(*function.call, node, true);
        std::string problem;
        function.object = registration.create(problem);
        if (!function.object) {
            return dflow_fail(node, "the creator of '%s' %s", registration.name.c_str(), problem.c_str());
        }
        const int32_t code = registration.init(function.object.get(), context);
        if (code == DFLOW_OK) return DFLOW_OK;
        return dflow_fail(node, "Init of '%s' returned %d, not 0%s", registration.name.c_str(), code,
                          context->LastMiss().c_str());
    }

    static int32_t Run(Function &function, dflow_context *context) {
        Arguments &arguments = function.arguments;
        const bool is_source = context->streams && !context->input_count;  // it may take either
        if (!is_source && function.registration.streams != (context->streams != 0)) {
            return dflow_fail(context, "it takes %s, so its stream_input must be %s in func_list",
                              context->streams ? "messages" : "queues",
                              context->streams ? "false" : "true");
        }
        for (uint32_t port = 0; port < context->input_count; ++port) {
            if (!context->streams) {
                dflow_msg *input = nullptr;
                DFLOW_TRY(dflow_input(context, port, &input));
                arguments.msgs.push_back(Handles::Share(input));
            } else if (port == arguments.queues.size()) {
                arguments.queues.push_back(std::make_shared<FlowMsgQueue>(function.call, port));
            }
        }
        return function.registration.proc(function.object.get(), arguments);
    }

    std::vector<Function> functions_;
};

}  // namespace dflow_detail
}  // namespace FlowFunc

// Weak, since every source file of the library defines it.
DFLOW_EXPORT __attribute__((weak)) const dflow_node dflow_flow_func = {
    DFLOW_MAGIC,
    DFLOW_VERSION,
    DFLOW_EMITS_MANY,
    &::FlowFunc::dflow_detail::Instance::Init,
    &::FlowFunc::dflow_detail::Instance::Process,
    &::FlowFunc::dflow_detail::Instance::Destroy};

#endif
