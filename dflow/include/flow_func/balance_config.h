// Places messages in a grid. Those of one row, or one column, go to the same instance.
#ifndef DFLOW_FLOW_FUNC_BALANCE_CONFIG_H
#define DFLOW_FLOW_FUNC_BALANCE_CONFIG_H

#include <utility>
#include <vector>

#include "flow_func_defines.h"

namespace FlowFunc {

enum class AffinityPolicy : int32_t { NO_AFFINITY = 0, ROW_AFFINITY = 1, COL_AFFINITY = 2 };

struct BalanceWeight {
#if __cplusplus < 201402L  // where default values keep a struct from being an aggregate
    BalanceWeight(int32_t rows = 0, int32_t columns = 0, const int32_t *weights = nullptr)
        : rowNum(rows), colNum(columns), matrix(weights) {}
#endif
    int32_t rowNum = 0;
    int32_t colNum = 0;
    const int32_t *matrix = nullptr;  // never read: every cell weighs the same
};

// Its values are checked when it is used.
class BalanceConfig {
public:
    int32_t SetAffinityPolicy(AffinityPolicy policy) {
        policy_ = policy;
        return FLOW_FUNC_SUCCESS;
    }
    int32_t SetBalanceWeight(const BalanceWeight &weight) {
        weight_ = weight;
        return FLOW_FUNC_SUCCESS;
    }
    // The row and column of each message to be sent.
    int32_t SetDataPos(const std::vector<std::pair<int32_t, int32_t>> &positions) {
        positions_ = positions;
        return FLOW_FUNC_SUCCESS;
    }

    AffinityPolicy GetAffinityPolicy() const { return policy_; }
    const BalanceWeight &GetBalanceWeight() const { return weight_; }
    const std::vector<std::pair<int32_t, int32_t>> &GetDataPos() const { return positions_; }

private:
    AffinityPolicy policy_ = AffinityPolicy::NO_AFFINITY;
    BalanceWeight weight_;
    std::vector<std::pair<int32_t, int32_t>> positions_;
};

}  // namespace FlowFunc

#endif
