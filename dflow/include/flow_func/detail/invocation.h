// One function's call in progress. A dflow_context serves only the thread that dflow called, and
// only until it returns, but a UDF can reach its context from any thread at any time.
#ifndef DFLOW_FLOW_FUNC_DETAIL_INVOCATION_H
#define DFLOW_FLOW_FUNC_DETAIL_INVOCATION_H

#include <pthread.h>

#include <mutex>

#include "../flow_msg.h"
#include "../out_options.h"

namespace FlowFunc {
namespace dflow_detail {

// Thrown through a stream function that goes on reading although the graph is closing.
struct Closing {};

class Invocation {
public:
    // From construction to destruction the call is in progress, on this thread.
    class Scope {
    public:
        Scope(Invocation &call, dflow_context *context, bool is_init) : call_(call) {
            std::lock_guard<std::mutex> lock(call.mutex_);
            call.context_ = context;
            call.thread_ = pthread_self();
            call.is_init_ = is_init;
        }
        Scope(const Scope &) = delete;
        Scope &operator=(const Scope &) = delete;
        ~Scope() {
            if (!call_.context_) return;  // only this thread writes it
            std::lock_guard<std::mutex> lock(call_.mutex_);
            call_.context_ = nullptr;
        }

    private:
        Invocation &call_;
    };

    // Gives `use(context)`, during which the call cannot end. Between calls the context is null.
    template <typename Use>
    auto With(Use use) -> decltype(use(nullptr)) {
        std::lock_guard<std::mutex> lock(mutex_);
        return use(context_);
    }

    // For the thread that was called, the context. For any other, null.
    dflow_context *Own() {
        std::lock_guard<std::mutex> lock(mutex_);
        return IsOwn() ? context_ : nullptr;
    }

    // As Own, with a line in the log if `what` cannot be done.
    dflow_context *Own(const char *what) {
        dflow_context *context = Own();
        if (!context) Refuse(0, "%s works only during a call, on the thread that was called", what);
        return context;
    }

    // What other threads send is held until the called thread next sends, or returns.
    int32_t Send(uint32_t port, const Msg *msgs, size_t count, const BalanceConfig *balance) {
        for (size_t i = 0; i < count; ++i) {
            if (Handles::Of(msgs[i])) continue;
            return Refuse(DFLOW_INVALID, "cannot send on output %u: the message %s", port,
                          msgs[i] ? "is of the UDF's own class, and was not made by a context" : "is null");
        }
        std::unique_lock<std::mutex> lock(mutex_);
        dflow_context *context = is_init_ ? nullptr : context_;
        if (context && IsOwn()) {
            const bool holds = !held_.empty();
            lock.unlock();
            if (holds) SendHeld(context, false);
            return Emit(context, port, msgs, count, balance);
        }
        if (context && !context->streams) {
            OutOptions options;
            if (balance) *options.MutableBalanceConfig() = *balance;
            held_.push_back(Held{port, Msgs(msgs, msgs + count), options});
            return DFLOW_OK;
        }
        lock.unlock();
        return Refuse(DFLOW_UNSUPPORTED, "cannot send on output %u: %s", port,
                      context ? "a stream function must send from the thread that was called"
                              : "a context can send only until the call of its function returns");
    }

    // With `is_last` nothing more can be held, so that no message is taken and then never sent.
    void SendHeld(dflow_context *context, bool is_last) {
        std::vector<Held> held;
        {
            std::lock_guard<std::mutex> lock(mutex_);
            held.swap(held_);
            if (is_last) context_ = nullptr;
        }
        for (const Held &each : held) {
            const BalanceConfig *balance = each.options.GetBalanceConfig();
            if (Emit(context, each.port, each.msgs.data(), each.msgs.size(), balance) != DFLOW_OK) {
                dflow_fail(context, "output %u refused what another thread sent", each.port);
            }
        }
    }

    // Passes on the code of a queue's call. A loop that ignores DFLOW_CLOSING would keep the graph
    // from closing, so in the end it is unwound.
    int32_t Heed(int32_t code) {
        if (code == DFLOW_CLOSING && ++closings_ > kMaxClosings) {
            closings_ = 0;
#ifdef __cpp_exceptions
            throw Closing();
#endif
        }
        return code;
    }

private:
    struct Held {
        uint32_t port;
        Msgs msgs;
        OutOptions options;
    };
    enum { kMaxClosings = 64 };

    bool IsOwn() const { return context_ && pthread_equal(thread_, pthread_self()); }

    static int32_t Emit(dflow_context *context, uint32_t port, const Msg *msgs, size_t count,
                        const BalanceConfig *balance) {
        if (balance) return EmitBalanced(context, port, Msgs(msgs, msgs + count), *balance);
        for (size_t i = 0; i < count; ++i) {
            const int32_t code = dflow_emit(context, port, Handles::Of(msgs[i]));
            if (code == DFLOW_INVALID) {
                return Refuse(code, "cannot send on output %u: it is not in the outputs_index of '%s'",
                              port, context->function_names[context->function]);
            }
            DFLOW_TRY(code);
        }
        return DFLOW_OK;
    }

    static int32_t EmitBalanced(dflow_context *context, uint32_t port, const Msgs &msgs,
                                const BalanceConfig &balance) {
        std::vector<int32_t> cells;
        for (const auto &position : balance.GetDataPos()) {
            cells.push_back(position.first);
            cells.push_back(position.second);
        }
        const BalanceWeight &grid = balance.GetBalanceWeight();
        return context->api->emit_balanced(context, port, Handles::Of(msgs).data(), msgs.size(),
                                           static_cast<int32_t>(balance.GetAffinityPolicy()),
                                           grid.rowNum, grid.colNum, cells.data(), cells.size() / 2);
    }

    std::mutex mutex_;  // guards the next four
    dflow_context *context_ = nullptr;
    pthread_t thread_ = {};
    bool is_init_ = false;
    std::vector<Held> held_;
    int closings_ = 0;
};

}  // namespace dflow_detail
}  // namespace FlowFunc

#endif
