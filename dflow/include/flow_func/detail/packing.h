// dflow's tensors come one to a message, in the types that NumPy has. A tensor list, or a tensor of
// any other type, is therefore packed: its message holds bytes that describe themselves. Those can
// be copied, stored and sent to another process like any others, so this layout must not change.
// docs/message-layout.md gives it.
#ifndef DFLOW_FLOW_FUNC_DETAIL_PACKING_H
#define DFLOW_FLOW_FUNC_DETAIL_PACKING_H

#include <algorithm>
#include <cstring>
#include <vector>

#include "../tensor_data_type.h"

namespace FlowFunc {
namespace dflow_detail {

constexpr int32_t kPackedType = 2;  // MSG_TYPE_TENSOR_LIST
constexpr uint32_t kPackMagic = 0x4c544644;  // "DFTL"

// A pack is its head, a slot for each tensor, and then their data.
struct PackHead {
    uint32_t magic;
    uint32_t is_list;  // or else it is one tensor, which a UDF sees as MSG_TYPE_TENSOR_DATA
    uint64_t count;
};

struct Slot {
    int32_t dtype;
    int32_t rank;
    uint64_t offset;  // of the data, from the start of the pack
    uint64_t capacity;  // the data and the padding after it
    int64_t shape[DFLOW_MAX_RANK];
};

// Of one element, or 0 if no such tensor can be allocated.
inline uint64_t BitsOf(TensorDataType type) {
    using T = TensorDataType;
    switch (type) {
    case T::DT_UINT1: return 1;
    case T::DT_INT2: case T::DT_UINT2: return 2;
    case T::DT_INT4: return 4;
    case T::DT_INT8: case T::DT_UINT8: case T::DT_QINT8: case T::DT_QUINT8: case T::DT_BOOL: return 8;
    case T::DT_INT16: case T::DT_UINT16: case T::DT_QINT16: case T::DT_QUINT16: return 16;
    case T::DT_FLOAT16: case T::DT_BF16: return 16;
    case T::DT_INT32: case T::DT_UINT32: case T::DT_QINT32: case T::DT_FLOAT: return 32;
    case T::DT_DUAL: return 40;
    case T::DT_INT64: case T::DT_UINT64: case T::DT_DOUBLE: return 64;
    default: return 0;
    }
}

inline bool NeedsPacking(TensorDataType type) {
    return type > TensorDataType::DT_STRING && type != TensorDataType::DT_BF16;
}

// Sets the view's count and size. False if the slot describes no tensor, or one of 2^63 bits.
inline bool Measure(const Slot &slot, dflow_view &view) {
    const int64_t each = static_cast<int64_t>(BitsOf(static_cast<TensorDataType>(slot.dtype)));
    if (each == 0 || slot.rank < 0 || slot.rank > DFLOW_MAX_RANK) return false;
    int64_t bits = each;
    for (int32_t axis = 0; axis < slot.rank; ++axis) {
        if (slot.shape[axis] < 0 || __builtin_mul_overflow(bits, slot.shape[axis], &bits)) return false;
    }
    view.count = static_cast<size_t>(bits / each);
    view.size = (static_cast<size_t>(bits) + 7) / 8;
    return true;
}

inline bool SetShape(Slot &slot, const std::vector<int64_t> &shape) {
    if (shape.size() > DFLOW_MAX_RANK) return false;
    slot.rank = static_cast<int32_t>(shape.size());
    std::fill(std::copy(shape.begin(), shape.end(), slot.shape), slot.shape + DFLOW_MAX_RANK, 0);
    return true;
}

inline char *SlotAt(void *pack, size_t index) {
    return static_cast<char *>(pack) + sizeof(PackHead) + index * sizeof(Slot);
}

// Lays the slots' data out, and makes the message. Each slot must pass Measure.
inline int32_t NewPack(const dflow_api &api, dflow_context *context, bool is_list,
                       std::vector<Slot> slots, uint32_t align, dflow_msg **msg) {
    const auto aligned = [align](uint64_t size) { return (size + align - 1) / align * align; };
    uint64_t end = aligned(sizeof(PackHead) + slots.size() * sizeof(Slot));
    dflow_view view = {};
    for (Slot &slot : slots) {
        Measure(slot, view);
        slot.offset = end;
        slot.capacity = aligned(view.size);
        if (__builtin_add_overflow(end, slot.capacity, &end)) return DFLOW_NO_MEMORY;
    }
    DFLOW_TRY(api.new_raw(context, end, align, msg));
    dflow_set_type(*msg, kPackedType);
    dflow_get_view(*msg, &view);
    char *pack = static_cast<char *>(view.data);
    const PackHead head = {kPackMagic, is_list, slots.size()};
    std::memset(pack, 0, slots.empty() ? end : slots[0].offset);
    std::memcpy(pack, &head, sizeof(head));
    for (size_t i = 0; i < slots.size(); ++i) {
        std::memcpy(SlotAt(pack, i), &slots[i], sizeof(Slot));
        Measure(slots[i], view);
        std::memset(pack + slots[i].offset + view.size, 0, slots[i].capacity - view.size);
    }
    return DFLOW_OK;
}

// Anybody can give bytes this message type, so all is checked. Those that are no pack have no slots.
inline std::vector<Slot> ReadPack(const dflow_view &pack, bool &is_list) {
    PackHead head;
    is_list = true;
    if (pack.size < sizeof(head)) return {};
    std::memcpy(&head, pack.data, sizeof(head));
    if (head.magic != kPackMagic || head.count > (pack.size - sizeof(head)) / sizeof(Slot)) return {};
    std::vector<Slot> slots(head.count);
    uint64_t end = sizeof(head) + head.count * sizeof(Slot);
    for (size_t i = 0; i < slots.size(); ++i) {
        Slot &slot = slots[i];
        dflow_view view;
        std::memcpy(&slot, SlotAt(pack.data, i), sizeof(Slot));
        if (!Measure(slot, view) || view.size > slot.capacity) return {};
        if (slot.offset < end || __builtin_add_overflow(slot.offset, slot.capacity, &end)) return {};
        if (end > pack.size || (reinterpret_cast<uintptr_t>(pack.data) + slot.offset) % 8) return {};
    }
    is_list = head.is_list || slots.size() != 1;
    return slots;
}

}  // namespace dflow_detail
}  // namespace FlowFunc

#endif
