// What a UDF's function can do during a call.
#ifndef DFLOW_FLOW_FUNC_META_RUN_CONTEXT_H
#define DFLOW_FLOW_FUNC_META_RUN_CONTEXT_H

#include "detail/invocation.h"

namespace FlowFunc {

// A new message has the header of the call's first input, and data that is not initialised. It is
// null if it cannot be made. Every failure is explained in the log.
class MetaRunContext {
public:
    MetaRunContext() : MetaRunContext(std::make_shared<dflow_detail::Invocation>()) {}
    explicit MetaRunContext(const std::shared_ptr<dflow_detail::Invocation> &call) : call_(call) {}
    virtual ~MetaRunContext() = default;

    virtual std::shared_ptr<FlowMsg> AllocTensorMsg(const std::vector<int64_t> &shape,
                                                    TensorDataType type) {
        return AllocTensorMsgWithAlign(shape, type, dflow_detail::kDefaultAlign);
    }

    virtual std::shared_ptr<FlowMsg> AllocTensorMsgWithAlign(const std::vector<int64_t> &shape,
                                                             TensorDataType type, uint32_t align) {
        return Handles::Adopt(call_->With([&](dflow_context *context) {
            return dflow_detail::NewTensor(context, shape, type, align);
        }));
    }

    // One message of MSG_TYPE_TENSOR_LIST, with a tensor for each shape and type. Each is aligned.
    virtual std::shared_ptr<FlowMsg> AllocTensorListMsg(const std::vector<std::vector<int64_t>> &shapes,
                                                        const std::vector<TensorDataType> &types,
                                                        uint32_t align = dflow_detail::kDefaultAlign) {
        return Handles::Adopt(call_->With([&](dflow_context *context) {
            return dflow_detail::NewPacked(context, shapes, types, align, true);
        }));
    }

    virtual std::shared_ptr<FlowMsg> AllocRawDataMsg(int64_t size,
                                                     uint32_t align = dflow_detail::kDefaultAlign) {
        const dflow_api *api = dflow_detail::Allocator(align);
        if (!api) return nullptr;
        dflow_msg *msg = nullptr;
        if (size >= 0) {
            call_->With([&](dflow_context *context) {
                api->new_raw(context, static_cast<size_t>(size), align, &msg);
            });
        }
        if (!msg) dflow_detail::Refuse(0, "cannot allocate %s bytes", std::to_string(size).c_str());
        return Handles::Adopt(msg);
    }

    virtual std::shared_ptr<FlowMsg> AllocEmptyDataMsg(MsgType type) {
        const dflow_api *api = dflow_detail::Allocator();
        dflow_msg *msg = nullptr;
        if (api) call_->With([&](dflow_context *context) { api->new_empty(context, &msg); });
        dflow_set_type(msg, static_cast<int32_t>(type));
        return Handles::Adopt(msg);
    }

    // A message that shares the tensor's memory. A tensor of a list, or of the UDF's own class, is
    // copied.
    virtual std::shared_ptr<FlowMsg> ToFlowMsg(const std::shared_ptr<Tensor> &tensor) {
        if (!tensor) {
            dflow_detail::Refuse(0, "ToFlowMsg was given a null tensor");
            return nullptr;
        }
        const dflow_msg *whole = Handles::Of(*tensor);
        if (!whole) return Copy(*tensor);
        dflow_msg *msg = nullptr;
        call_->With([&](dflow_context *context) { whole->api->new_shared(context, whole, &msg); });
        return Handles::Adopt(msg);
    }

    // `port` is the process point's. Any thread may send, during a call or after it.
    virtual int32_t SetOutput(uint32_t port, const std::shared_ptr<FlowMsg> &msg) {
        return call_->Send(port, &msg, 1, nullptr);
    }

    virtual int32_t SetOutput(uint32_t port, const std::shared_ptr<FlowMsg> &msg,
                              const OutOptions &options) {
        return call_->Send(port, &msg, 1, options.GetBalanceConfig());
    }

    virtual int32_t SetMultiOutputs(uint32_t port, const std::vector<std::shared_ptr<FlowMsg>> &msgs,
                                    const OutOptions &options) {
        return call_->Send(port, msgs.data(), msgs.size(), options.GetBalanceConfig());
    }

    // Runs a closure and waits `timeout` ms, or with -1 for ever. Replaces `outputs`.
    virtual int32_t RunFlowModel(const char *key, const std::vector<std::shared_ptr<FlowMsg>> &inputs,
                                 std::vector<std::shared_ptr<FlowMsg>> &outputs, int32_t timeout) {
        dflow_context *context = call_->With([](dflow_context *current) { return current; });
        if (!context) {
            return dflow_detail::Refuse(DFLOW_UNSUPPORTED, "RunFlowModel works only during a call");
        }
        dflow_detail::Msgs results;
        const auto take = [](void *list, dflow_msg *msg) {
            static_cast<dflow_detail::Msgs *>(list)->push_back(Handles::Share(msg));
        };
        const int32_t code = Api().invoke(context, key, Handles::Of(inputs).data(), inputs.size(),
                                          timeout, take, &results);
        if (code == DFLOW_INVALID) {
            dflow_detail::Refuse(0, "RunFlowModel needs a key, and inputs that a context has made");
        }
        outputs.swap(results);
        return code;
    }

    // Copies from the 64 bytes of user data of the call's first input.
    virtual int32_t GetUserData(void *data, size_t size, size_t offset = 0) const {
        if (!data || size == 0 || size > DFLOW_MAX_USER_DATA || offset > DFLOW_MAX_USER_DATA - size) {
            return dflow_detail::Refuse(
                DFLOW_INVALID, "GetUserData needs a buffer, and a range within 64 bytes, not %zu from %zu",
                size, offset);
        }
        dflow_header header = {};
        call_->With([&](dflow_context *context) {
            dflow_msg *first = nullptr;
            if (context && context->input_count && !context->streams) dflow_input(context, 0, &first);
            dflow_get_header(first, &header);
        });
        std::memcpy(data, header.user_data + offset, size);
        return FLOW_FUNC_SUCCESS;
    }

    // Reports the transaction in hand, and returns. Fatal unless the graph catches exceptions.
    virtual void RaiseException(int32_t code, uint64_t context_id) {
        dflow_context *context = call_->Own("RaiseException");
        if (context) Api().raise_exception(context, code, context_id);
    }

    // In a call with no inputs, and once: true, and what another function raised.
    virtual bool GetException(int32_t &code, uint64_t &context_id) {
        dflow_context *context = call_->Own("GetException");
        if (!context || context->input_count) return false;
        return Api().get_exception(context, &code, &context_id) == DFLOW_OK;
    }

    // The same calls on a const context. The virtual ones are not const, as a mock for CANN expects.
    std::shared_ptr<FlowMsg> AllocTensorMsg(const std::vector<int64_t> &shape,
                                            TensorDataType type) const {
        return Self().AllocTensorMsg(shape, type);
    }
    std::shared_ptr<FlowMsg> AllocTensorMsgWithAlign(const std::vector<int64_t> &shape,
                                                     TensorDataType type, uint32_t align) const {
        return Self().AllocTensorMsgWithAlign(shape, type, align);
    }
    std::shared_ptr<FlowMsg> AllocRawDataMsg(int64_t size,
                                             uint32_t align = dflow_detail::kDefaultAlign) const {
        return Self().AllocRawDataMsg(size, align);
    }
    std::shared_ptr<FlowMsg> AllocEmptyDataMsg(MsgType type) const {
        return Self().AllocEmptyDataMsg(type);
    }
    std::shared_ptr<FlowMsg> ToFlowMsg(const std::shared_ptr<Tensor> &tensor) const {
        return Self().ToFlowMsg(tensor);
    }
    int32_t SetOutput(uint32_t port, const std::shared_ptr<FlowMsg> &msg) const {
        return Self().SetOutput(port, msg);
    }
    int32_t SetOutput(uint32_t port, const std::shared_ptr<FlowMsg> &msg,
                      const OutOptions &options) const {
        return Self().SetOutput(port, msg, options);
    }
    int32_t SetMultiOutputs(uint32_t port, const std::vector<std::shared_ptr<FlowMsg>> &msgs,
                            const OutOptions &options) const {
        return Self().SetMultiOutputs(port, msgs, options);
    }
    int32_t RunFlowModel(const char *key, const std::vector<std::shared_ptr<FlowMsg>> &inputs,
                         std::vector<std::shared_ptr<FlowMsg>> &outputs, int32_t timeout) const {
        return Self().RunFlowModel(key, inputs, outputs, timeout);
    }
    void RaiseException(int32_t code, uint64_t context_id) const {
        Self().RaiseException(code, context_id);
    }
    bool GetException(int32_t &code, uint64_t &context_id) const {
        return Self().GetException(code, context_id);
    }

private:
    using Handles = dflow_detail::Handles;

    MetaRunContext &Self() const { return const_cast<MetaRunContext &>(*this); }

    std::shared_ptr<FlowMsg> Copy(const Tensor &tensor) {
        const std::shared_ptr<FlowMsg> msg = AllocTensorMsg(tensor.GetShape(), tensor.GetDataType());
        if (!msg) return nullptr;
        const uint64_t size = msg->GetTensor()->GetDataSize();
        if (size > tensor.GetDataSize()) {
            dflow_detail::Refuse(0, "ToFlowMsg was given a tensor with less data than its shape needs");
            return nullptr;
        }
        if (size) std::memcpy(msg->GetTensor()->GetData(), tensor.GetData(), size);
        return msg;
    }

    static const dflow_api &Api() { return *dflow_detail::TheLibrary().api; }

    std::shared_ptr<dflow_detail::Invocation> call_;
};

}  // namespace FlowFunc

#endif
