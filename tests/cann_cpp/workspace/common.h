#pragma once

#include <string>

#include "flow_func/flow_func_log.h"
#include "flow_func/meta_multi_func.h"

#define EXPECT(condition)                                     \
    do {                                                      \
        if (!(condition)) {                                   \
            FLOW_FUNC_LOG_ERROR("expected %s", #condition);   \
            return FlowFunc::FLOW_FUNC_ERR_USER_DEFINE_START; \
        }                                                     \
    } while (false)

// Inside dflow's namespace, where these everyday names must be free.
namespace FlowFunc {

using Msg = std::shared_ptr<FlowMsg>;
using Msgs = std::vector<Msg>;
using Shape = std::vector<int64_t>;

inline int64_t &Number(const Msg &msg) {
    return *static_cast<int64_t *>(msg->GetTensor()->GetData());
}

template <typename Context>
Msg Numbers(const Context &context, const std::vector<int64_t> &numbers) {
    Msg msg = context->AllocTensorMsg({static_cast<int64_t>(numbers.size())}, TensorDataType::DT_INT64);
    for (size_t i = 0; i < numbers.size(); ++i) (&Number(msg))[i] = numbers[i];
    return msg;
}

}  // namespace FlowFunc
