// Messages and their tensors. A UDF may keep either for as long as it likes, on any thread.
#ifndef DFLOW_FLOW_FUNC_FLOW_MSG_H
#define DFLOW_FLOW_FUNC_FLOW_MSG_H

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "detail/library.h"
#include "flow_func_defines.h"
#include "tensor_data_type.h"

namespace FlowFunc {

enum class MsgType : uint16_t {
    MSG_TYPE_TENSOR_DATA = DFLOW_MSG_TENSOR,
    MSG_TYPE_RAW_MSG = DFLOW_MSG_RAW,
    MSG_TYPE_TENSOR_LIST = 2,
    MSG_TYPE_TORCH_TENSOR_MSG = 1023,
    MSG_TYPE_USER_DEFINE_START = 1024,
    MSG_TYPE_PICKLED_MSG = DFLOW_MSG_PICKLED
};

enum class FlowFlag : uint32_t { FLOW_FLAG_EOS = DFLOW_FLAG_EOS, FLOW_FLAG_SEG = DFLOW_FLAG_SEG };

namespace dflow_detail {
struct Handles;
constexpr uint32_t kDefaultAlign = 512;
}  // namespace dflow_detail

class Tensor {
public:
    // Takes over one reference. GetData cannot tell a reader from a writer, so data that others
    // can see is copied first.
    explicit Tensor(dflow_msg *msg) : msg_(msg) {
        dflow_make_writable(msg_);
        dflow_get_view(msg_, &view_);
    }
    Tensor(const Tensor &) = delete;
    Tensor &operator=(const Tensor &) = delete;
    ~Tensor() { dflow_release(msg_); }

    const std::vector<int64_t> &GetShape() const {
        if (!has_shape_.load(std::memory_order_acquire)) FillShape();
        return shape_;
    }
    TensorDataType GetDataType() const { return static_cast<TensorDataType>(view_.dtype); }
    void *GetData() const { return view_.data; }
    uint64_t GetDataSize() const { return view_.size; }
    int64_t GetElementCnt() const { return static_cast<int64_t>(view_.count); }

    // To a shape with as many elements.
    int32_t Reshape(const std::vector<int64_t> &shape) {
        DFLOW_TRY(dflow_reshape(msg_, static_cast<int32_t>(shape.size()), shape.data()));
        shape_ = shape;
        has_shape_.store(true, std::memory_order_release);
        return FLOW_FUNC_SUCCESS;
    }

private:
    friend class FlowMsg;
    friend struct dflow_detail::Handles;

    // The vector costs an allocation, and most messages are never asked for it.
    void FillShape() const {
        std::lock_guard<std::mutex> lock(filling_);
        if (has_shape_.load(std::memory_order_relaxed)) return;
        shape_.assign(view_.shape, view_.shape + view_.ndim);
        has_shape_.store(true, std::memory_order_release);
    }

    dflow_msg *msg_;
    dflow_view view_;
    mutable std::vector<int64_t> shape_;
    mutable std::atomic<bool> has_shape_{false};
    mutable std::mutex filling_;
};

class FlowMsg {
public:
    // Takes over one reference.
    explicit FlowMsg(dflow_msg *msg) : payload_(msg) {}

    // Null if the message is empty, or of another type.
    Tensor *GetTensor() const {
        const dflow_view &view = payload_.view_;
        return view.type == DFLOW_MSG_TENSOR && view.dtype != DFLOW_NO_DTYPE ? &payload_ : nullptr;
    }

    // The bytes of a message of any type.
    int32_t GetRawData(void *&data, uint64_t &size) const {
        data = payload_.GetData();
        size = payload_.GetDataSize();
        return FLOW_FUNC_SUCCESS;
    }

    MsgType GetMsgType() const { return static_cast<MsgType>(payload_.view_.type); }
    int32_t SetMsgType(MsgType type) {
        DFLOW_TRY(dflow_set_type(payload_.msg_, static_cast<int32_t>(type)));
        payload_.view_.type = static_cast<int32_t>(type);
        return FLOW_FUNC_SUCCESS;
    }

    int32_t GetRetCode() const { return Header().ret_code; }
    uint64_t GetStartTime() const { return Header().start_time; }
    uint64_t GetEndTime() const { return Header().end_time; }
    uint64_t GetTransactionId() const { return Header().transaction_id; }
    uint32_t GetFlowFlags() const { return Header().flow_flags; }

    int32_t SetRetCode(int32_t code) { return Set(&dflow_header::ret_code, code); }
    int32_t SetStartTime(uint64_t time) { return Set(&dflow_header::start_time, time); }
    int32_t SetEndTime(uint64_t time) { return Set(&dflow_header::end_time, time); }
    int32_t SetTransactionId(uint64_t id) { return Set(&dflow_header::transaction_id, id); }
    int32_t SetFlowFlags(uint32_t flags) { return Set(&dflow_header::flow_flags, flags); }
    int32_t SetRouteLabel(uint32_t label) { return Set(&dflow_header::route_label, label); }

private:
    friend struct dflow_detail::Handles;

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
};

namespace dflow_detail {

using Msg = std::shared_ptr<FlowMsg>;
using Msgs = std::vector<Msg>;

// Between the classes and the C messages under them.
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

inline bool IsAlignment(uint32_t align) {
    if (align >= 32 && align <= 1024 && (align & (align - 1)) == 0) return true;
    Refuse(DFLOW_INVALID, "align must be a power of two from 32 to 1024, not %u", align);
    return false;
}

// Null, and a line in the log, if it fails. `context` may be null.
inline dflow_msg *NewTensor(dflow_context *context, const std::vector<int64_t> &shape,
                            TensorDataType type, uint32_t align) {
    const dflow_api *api = context ? context->api : TheLibrary().api.load();
    if (!api) Refuse(DFLOW_UNSUPPORTED, "a tensor cannot be allocated before a UDF has started");
    if (!api || !IsAlignment(align)) return nullptr;
    dflow_msg *msg = nullptr;
    const int32_t dtype = static_cast<int32_t>(type), rank = static_cast<int32_t>(shape.size());
    const int32_t code = api->new_tensor(context, dtype, rank, shape.data(), align, &msg);
    if (code != DFLOW_OK) {
        std::string sizes;
        for (int64_t size : shape) sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
        Refuse(code, "cannot allocate a tensor of shape [%s] and data type %d: %s", sizes.c_str(), dtype,
               code == DFLOW_NO_MEMORY ? "there is not enough memory"
                                       : "it needs a numeric type, and up to 32 sizes of 0 or more");
    }
    return msg;
}

}  // namespace dflow_detail

class FlowBufferFactory {
public:
    // Its data is not initialised. Null if that fails.
    static std::shared_ptr<Tensor> AllocTensor(const std::vector<int64_t> &shape, TensorDataType type,
                                               uint32_t align = dflow_detail::kDefaultAlign) {
        dflow_msg *msg = dflow_detail::NewTensor(nullptr, shape, type, align);
        return msg ? std::make_shared<Tensor>(msg) : nullptr;
    }
};

}  // namespace FlowFunc

#endif
