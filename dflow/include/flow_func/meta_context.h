// The `context_` of a MetaFlowFunc.
#ifndef DFLOW_FLOW_FUNC_META_CONTEXT_H
#define DFLOW_FLOW_FUNC_META_CONTEXT_H

#include "meta_params.h"
#include "meta_run_context.h"

namespace FlowFunc {

class MetaContext : public MetaParams, public MetaRunContext {
public:
    MetaContext() = default;
    MetaContext(dflow_context *node, const std::shared_ptr<dflow_detail::Invocation> &call)
        : MetaParams(node), MetaRunContext(call) {}
};

}  // namespace FlowFunc

#endif
