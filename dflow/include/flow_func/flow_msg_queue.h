// One input of a function with `stream_input`.
#ifndef DFLOW_FLOW_FUNC_FLOW_MSG_QUEUE_H
#define DFLOW_FLOW_FUNC_FLOW_MSG_QUEUE_H

#include "detail/invocation.h"

namespace FlowFunc {

// For the thread that was called, until the function returns.
class FlowMsgQueue {
public:
    FlowMsgQueue() : FlowMsgQueue(std::make_shared<dflow_detail::Invocation>(), 0) {}
    FlowMsgQueue(const std::shared_ptr<dflow_detail::Invocation> &call, uint32_t port)
        : call_(call), port_(port) {}
    virtual ~FlowMsgQueue() = default;

    // Waits `timeout` ms, or with -1 for ever. Gives FLOW_FUNC_ERR_TIME_OUT_ERROR, or
    // FLOW_FUNC_STATUS_EXIT when the graph closes. A message's own code is in its GetRetCode.
    virtual int32_t Dequeue(std::shared_ptr<FlowMsg> &msg, int32_t timeout = -1) {
        dflow_context *context = call_->Own("Dequeue");
        if (!context) return FLOW_FUNC_ERR_NOT_SUPPORT;
        if (timeout < -1) {
            return dflow_detail::Refuse(DFLOW_INVALID, "timeout must be -1 or more, not %d", timeout);
        }
        dflow_msg *taken = nullptr;
        DFLOW_TRY(call_->Heed(context->api->dequeue(context, port_, timeout, &taken)));
        msg = dflow_detail::Handles::Adopt(taken);
        return FLOW_FUNC_SUCCESS;
    }

    // How many messages can wait, and how many do.
    virtual int32_t Depth() const { return State("Depth").first; }
    virtual int32_t Size() const { return State("Size").second; }

private:
    std::pair<int32_t, int32_t> State(const char *what) const {
        int64_t depth = 0, size = 0;
        dflow_context *context = call_->Own(what);
        if (context) call_->Heed(context->api->queue_state(context, port_, &depth, &size));
        return {static_cast<int32_t>(depth), static_cast<int32_t>(size)};
    }

    std::shared_ptr<dflow_detail::Invocation> call_;
    uint32_t port_;
};

}  // namespace FlowFunc

#endif
