// How outputs are sent.
#ifndef DFLOW_FLOW_FUNC_OUT_OPTIONS_H
#define DFLOW_FLOW_FUNC_OUT_OPTIONS_H

#include "balance_config.h"

namespace FlowFunc {

class OutOptions {
public:
    BalanceConfig *MutableBalanceConfig() {
        is_balanced_ = true;
        return &balance_;
    }
    // Null until MutableBalanceConfig has been called.
    const BalanceConfig *GetBalanceConfig() const { return is_balanced_ ? &balance_ : nullptr; }

private:
    bool is_balanced_ = false;
    BalanceConfig balance_;
};

}  // namespace FlowFunc

#endif
