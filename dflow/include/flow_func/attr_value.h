// The value of one init param.
#ifndef DFLOW_FLOW_FUNC_ATTR_VALUE_H
#define DFLOW_FLOW_FUNC_ATTR_VALUE_H

#include <utility>
#include <vector>

#include "ascend_string.h"
#include "flow_func_defines.h"
#include "tensor_data_type.h"

namespace FlowFunc {

// A copy, which may be kept for any time and read on any thread. Nothing is converted: for another
// type, GetVal gives FLOW_FUNC_ERR_ATTR_TYPE_MISMATCH and leaves `value` as it was.
class AttrValue {
public:
    AttrValue() = default;  // of no type
    explicit AttrValue(const dflow_param &param)
        : kind_(param.kind), integer_(param.integer), real_(param.real), text_(param.text, param.count) {
        for (size_t i = 0; kind_ == DFLOW_PARAM_LIST && i < param.count; ++i) {
            items_.emplace_back(param.items[i]);
        }
    }
    virtual ~AttrValue() = default;

    virtual int32_t GetVal(bool &value) const { return Give(DFLOW_PARAM_BOOL, integer_ != 0, value); }
    virtual int32_t GetVal(int64_t &value) const { return Give(DFLOW_PARAM_INT, integer_, value); }
    virtual int32_t GetVal(float &value) const {
        return Give(DFLOW_PARAM_FLOAT, static_cast<float>(real_), value);
    }
    virtual int32_t GetVal(AscendString &value) const { return Give(DFLOW_PARAM_STRING, text_, value); }
    virtual int32_t GetVal(TensorDataType &value) const {
        return Give(DFLOW_PARAM_DTYPE, static_cast<TensorDataType>(integer_), value);
    }

    virtual int32_t GetVal(std::vector<bool> &value) const { return GiveList(value); }
    virtual int32_t GetVal(std::vector<int64_t> &value) const { return GiveList(value); }
    virtual int32_t GetVal(std::vector<float> &value) const { return GiveList(value); }
    virtual int32_t GetVal(std::vector<AscendString> &value) const { return GiveList(value); }
    virtual int32_t GetVal(std::vector<TensorDataType> &value) const { return GiveList(value); }
    virtual int32_t GetVal(std::vector<std::vector<int64_t>> &value) const { return GiveList(value); }

private:
    template <typename T>
    int32_t Give(int32_t kind, T found, T &value) const {
        if (kind_ != kind) return FLOW_FUNC_ERR_ATTR_TYPE_MISMATCH;
        value = std::move(found);
        return FLOW_FUNC_SUCCESS;
    }

    template <typename T>
    int32_t GiveList(std::vector<T> &value) const {
        std::vector<T> found;
        for (const AttrValue &item : items_) {
            T each = T();
            DFLOW_TRY(item.GetVal(each));
            found.push_back(std::move(each));
        }
        return Give(DFLOW_PARAM_LIST, std::move(found), value);
    }

    int32_t kind_ = -1;
    int64_t integer_ = 0;
    double real_ = 0;
    AscendString text_;
    std::vector<AttrValue> items_;
};

}  // namespace FlowFunc

#endif
