// Messages and their tensors. A UDF may keep either for as long as it likes, on any thread.
#ifndef DFLOW_FLOW_FUNC_FLOW_MSG_H
#define DFLOW_FLOW_FUNC_FLOW_MSG_H

#include "detail/tensors.h"

namespace FlowFunc {

enum class MsgType : uint16_t {
    MSG_TYPE_TENSOR_DATA = DFLOW_MSG_TENSOR,
    MSG_TYPE_RAW_MSG = DFLOW_MSG_RAW,
    MSG_TYPE_TENSOR_LIST = dflow_detail::kPackedType,
    MSG_TYPE_TORCH_TENSOR_MSG = 1023,
    MSG_TYPE_USER_DEFINE_START = 1024,
    MSG_TYPE_PICKLED_MSG = DFLOW_MSG_PICKLED
};

enum class FlowFlag : uint32_t { FLOW_FLAG_EOS = DFLOW_FLAG_EOS, FLOW_FLAG_SEG = DFLOW_FLAG_SEG };

class FlowMsg {
public:
    // Takes over one reference.
    explicit FlowMsg(dflow_msg *msg = nullptr) : payload_(msg) { Unpack(); }
    virtual ~FlowMsg() = default;

    // Null if the message is empty, or of another type.
    virtual Tensor *GetTensor() const {
        if (lone_) return lone_;
        const dflow_view &view = payload_.view_;
        return view.type == DFLOW_MSG_TENSOR && view.dtype != DFLOW_NO_DTYPE ? &payload_ : nullptr;
    }

    // The tensors of a tensor list, or the one of a tensor message. For any other message, none.
    virtual std::vector<Tensor *> GetTensorList() const {
        if (Tensor *only = GetTensor()) return {only};
        std::vector<Tensor *> tensors;
        if (!IsPacked()) return tensors;
        for (const auto &tensor : packed_) tensors.push_back(tensor.get());
        return tensors;
    }

    // The bytes of a message of any type.
    virtual int32_t GetRawData(void *&data, uint64_t &size) const {
        const Tensor &bytes = lone_ ? *lone_ : payload_;
        data = bytes.GetData();
        size = bytes.GetDataSize();
        return FLOW_FUNC_SUCCESS;
    }

    virtual MsgType GetMsgType() const {
        return lone_ ? MsgType::MSG_TYPE_TENSOR_DATA : static_cast<MsgType>(payload_.view_.type);
    }
    virtual int32_t SetMsgType(MsgType type) {
        if (type == FlowMsg::GetMsgType()) return FLOW_FUNC_SUCCESS;
        if (lone_) {
            return dflow_detail::Refuse(DFLOW_INVALID, "a tensor of data type %d keeps its message type",
                                        lone_->view_.dtype);
        }
        DFLOW_TRY(dflow_set_type(payload_.msg_, static_cast<int32_t>(type)));
        payload_.view_.type = static_cast<int32_t>(type);
        Unpack();
        return FLOW_FUNC_SUCCESS;
    }

    virtual int32_t GetRetCode() const { return Header().ret_code; }
    virtual uint64_t GetStartTime() const { return Header().start_time; }
    virtual uint64_t GetEndTime() const { return Header().end_time; }
    virtual uint64_t GetTransactionId() const { return Header().transaction_id; }
    virtual uint32_t GetFlowFlags() const { return Header().flow_flags; }

    virtual int32_t SetRetCode(int32_t code) { return Set(&dflow_header::ret_code, code); }
    virtual int32_t SetStartTime(uint64_t time) { return Set(&dflow_header::start_time, time); }
    virtual int32_t SetEndTime(uint64_t time) { return Set(&dflow_header::end_time, time); }
    virtual int32_t SetTransactionId(uint64_t id) { return Set(&dflow_header::transaction_id, id); }
    virtual int32_t SetFlowFlags(uint32_t flags) { return Set(&dflow_header::flow_flags, flags); }
    virtual int32_t SetRouteLabel(uint32_t label) { return Set(&dflow_header::route_label, label); }

private:
    friend struct dflow_detail::Handles;

    bool IsPacked() const { return payload_.view_.type == dflow_detail::kPackedType; }

    void Unpack() {
        if (!IsPacked() || !packed_.empty()) return;
        bool is_list = true;
        packed_ = dflow_detail::PackedTensor::Unpack(payload_.msg_, is_list);
        if (!is_list) lone_ = packed_[0].get();
    }

    dflow_header Header() const {
        dflow_header header = {};
        dflow_get_header(payload_.msg_, &header);
        return header;
    }

    template <typename T>
    int32_t Set(T dflow_header::*field, T value) {
        dflow_header header = Header();
        header.*field = value;
        return dflow_set_header(payload_.msg_, &header);
    }

    mutable Tensor payload_;
    dflow_detail::PackedTensor::List packed_;
    Tensor *lone_ = nullptr;  // the one of those, if the pack is no list
};

namespace dflow_detail {

using Msg = std::shared_ptr<FlowMsg>;
using Msgs = std::vector<Msg>;

// Between the classes and the C messages under them. An object of the UDF's own class has none.
struct Handles {
    static dflow_msg *Of(const Tensor &tensor) { return tensor.msg_; }
    static dflow_msg *Of(const Msg &msg) { return msg ? msg->payload_.msg_ : nullptr; }
    static std::vector<dflow_msg *> Of(const Msgs &msgs) {
        std::vector<dflow_msg *> handles;
        for (const Msg &msg : msgs) handles.push_back(Of(msg));
        return handles;
    }
    static Msg Adopt(dflow_msg *msg) { return msg ? std::make_shared<FlowMsg>(msg) : nullptr; }
    static Msg Share(dflow_msg *msg) {
        dflow_retain(msg);
        return Adopt(msg);
    }
};

}  // namespace dflow_detail

class FlowBufferFactory {
public:
    // Its data is not initialised. Null if that fails.
    static std::shared_ptr<Tensor> AllocTensor(const std::vector<int64_t> &shape, TensorDataType type,
                                               uint32_t align = dflow_detail::kDefaultAlign) {
        dflow_msg *msg = dflow_detail::NewTensor(nullptr, shape, type, align);
        if (!msg) return nullptr;
        if (!dflow_detail::NeedsPacking(type)) return std::make_shared<Tensor>(msg);
        const dflow_detail::Msg owner = dflow_detail::Handles::Adopt(msg);
        return std::shared_ptr<Tensor>(owner, owner->GetTensor());
    }
};

}  // namespace FlowFunc

#endif
