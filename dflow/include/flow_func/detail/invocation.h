// One function's calls. A dflow_context serves one thread at a time, and only during a call, but a
// UDF can reach its context from any thread at any time.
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
    Invocation() = default;  // of no graph, so it sends nothing
    Invocation(const dflow_context *node, uint32_t function, bool streams)
        : node_(node), function_(function), streams_(streams) {}

    // From construction to destruction the call is in progress, on this thread.
    class Scope {
    public:
        Scope(Invocation &call, dflow_context *context, bool is_init) : call_(call) {
            std::lock_guard<std::mutex> lock(call.mutex_);
            call.context_ = context;
            call.thread_ = pthread_self();
            call.is_init_ = is_init;
            if (!is_init) call.streams_ = context->streams != 0;
        }
        Scope(const Scope &) = delete;
        Scope &operator=(const Scope &) = delete;
        ~Scope() {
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

    // As a part of the call in progress, if there is one. The lock keeps a call from beginning or
    // ending meanwhile, and so keeps the order of what a thread sends. But the sends of a stream
    // function or a source wait for room, and one full output must not hold up the others.
    int32_t Send(uint32_t port, const Msg *msgs, size_t count, const BalanceConfig *balance) {
        for (size_t i = 0; i < count; ++i) {
            if (Handles::Of(msgs[i])) continue;
            return Refuse(DFLOW_INVALID, "cannot send on output %u: the message %s", port,
                          msgs[i] ? "is of the UDF's own class, and was not made by a context" : "is null");
        }
        std::unique_lock<std::mutex> lock(mutex_);
        const dflow_context *node = node_;
        dflow_context *context = is_init_ || (streams_ && !IsOwn()) ? nullptr : context_;
        if (!node) return DFLOW_CLOSING;
        if (is_init_ && IsOwn()) return Refuse(DFLOW_UNSUPPORTED, "Init cannot send on output %u", port);
        if (context && streams_) lock.unlock();
        if (context && !balance) return Emit(context, port, msgs, count);

        const Sending sending(senders_);
        if (streams_ && lock) lock.unlock();
        const std::vector<dflow_msg *> handles = Handles::Of(Msgs(msgs, msgs + count));
        if (!balance) return node->api->emit_late(node, function_, port, handles.data(), count, nullptr);
        std::vector<int32_t> cells;
        for (const auto &position : balance->GetDataPos()) {
            cells.insert(cells.end(), {position.first, position.second});
        }
        const dflow_grid grid = {static_cast<int32_t>(balance->GetAffinityPolicy()),
                                 balance->GetBalanceWeight().rowNum, balance->GetBalanceWeight().colNum,
                                 cells.data(), cells.size() / 2};
        if (!context) return node->api->emit_late(node, function_, port, handles.data(), count, &grid);
        return node->api->emit_balanced(context, port, handles.data(), count, grid.policy, grid.rows,
                                        grid.columns, grid.positions, grid.position_count);
    }

    // The node is about to go, but a thread may keep its context. Waits for the sends in progress.
    void Close() {
        {
            std::lock_guard<std::mutex> lock(mutex_);
            node_ = nullptr;
        }
        pthread_rwlock_wrlock(&senders_);
        pthread_rwlock_unlock(&senders_);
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
    struct Sending {
        explicit Sending(pthread_rwlock_t &senders) : held(senders) { pthread_rwlock_rdlock(&held); }
        ~Sending() { pthread_rwlock_unlock(&held); }
        pthread_rwlock_t &held;
    };
    enum { kMaxClosings = 64 };

    bool IsOwn() const { return context_ && pthread_equal(thread_, pthread_self()); }

    static int32_t Emit(dflow_context *context, uint32_t port, const Msg *msgs, size_t count) {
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

    std::mutex mutex_;  // guards the next six
    const dflow_context *node_ = nullptr;  // null once it is closed
    uint32_t function_ = 0;
    bool streams_ = false;
    dflow_context *context_ = nullptr;  // null between calls
    pthread_t thread_ = {};
    bool is_init_ = false;
    pthread_rwlock_t senders_ = PTHREAD_RWLOCK_INITIALIZER;  // a late send holds it to read
    int closings_ = 0;
};

}  // namespace dflow_detail
}  // namespace FlowFunc

#endif
