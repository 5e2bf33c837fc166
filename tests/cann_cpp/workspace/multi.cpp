#include "common.h"

using namespace FlowFunc;

namespace {

using Context = std::shared_ptr<MetaRunContext>;
using Queues = std::vector<std::shared_ptr<FlowMsgQueue>>;

class Account : public MetaMultiFunc {
public:
    int32_t Init(const std::shared_ptr<MetaParams> &params) override {
        int64_t gift = 0;
        const int32_t code = params->GetAttr("gift", gift);
        balance_ += gift;
        return code;
    }

    int32_t Deposit(const Context &context, const Msgs &inputs) {
        balance_ += Number(inputs[0]) * Number(inputs[1]);
        EXPECT(context->SetOutput(1, inputs[0]) == FLOW_FUNC_ERR_PARAM_INVALID);
        return context->SetOutput(0, Numbers(context, {balance_}));
    }

    int32_t Read(Context context, Msgs) const {
        return context->SetOutput(1, Numbers(context, {balance_}));
    }

private:
    int64_t balance_ = 0;
};
FLOW_FUNC_REGISTRAR(Account).RegProcFunc("deposit", &Account::Deposit).RegProcFunc("read", &Account::Read);

class Streams : public MetaMultiFunc {
public:
    // The first input says how many of the second to add up.
    int32_t Sum(const Context &context, const Queues &queues) {
        Msg msg;
        if (queues[0]->Dequeue(msg) != FLOW_FUNC_SUCCESS) return FLOW_FUNC_FAILED;
        int64_t sum = 0;
        for (int64_t left = Number(msg); left > 0; --left) {
            EXPECT(queues[1]->Dequeue(msg, 60000) == FLOW_FUNC_SUCCESS);
            sum += msg->GetRetCode() ? msg->GetRetCode() : Number(msg);
        }
        EXPECT(queues[1]->Dequeue(msg, 1) == FLOW_FUNC_ERR_TIME_OUT_ERROR);
        EXPECT(queues[1]->Dequeue(msg, -2) == FLOW_FUNC_ERR_PARAM_INVALID);
        return context->SetOutput(0, Numbers(context, {sum, queues[1]->Size(), queues[1]->Depth()}));
    }

    int32_t Endless(const Context &context, const Queues &queues) {
        for (Msg msg;;) {
            if (queues[0]->Dequeue(msg) == FLOW_FUNC_SUCCESS) context->SetOutput(0, msg);
        }
    }
};
FLOW_FUNC_REGISTRAR(Streams).RegProcFunc("sum", &Streams::Sum).RegProcFunc("endless", &Streams::Endless);

class Stages : public MetaMultiFunc {
public:
    int32_t Check(const Context &context, const Msgs &inputs) {
        if (Number(inputs[0]) >= 0) return context->SetOutput(0, inputs[0]);
        context->RaiseException(static_cast<int32_t>(Number(inputs[0])), 1ULL << 40);
        return FLOW_FUNC_SUCCESS;
    }

    // Adds to each message the last exception that it has been told of.
    int32_t Watch(const Context &context, const Msgs &inputs) {
        int32_t code = 0;
        uint64_t id = 0;
        EXPECT(context->GetException(code, id) == inputs.empty());
        if (!inputs.empty()) {
            return context->SetOutput(0, Numbers(context, {Number(inputs[0]), told_[0], told_[1]}));
        }
        told_ = {code, static_cast<int64_t>(id)};
        EXPECT(!context->GetException(code, id));
        return FLOW_FUNC_SUCCESS;
    }

    int32_t Scatter(const Context &context, const Msgs &) {
        const Msgs parts = {Numbers(context, {0}), Numbers(context, {1})};
        OutOptions options;
        BalanceConfig *config = options.MutableBalanceConfig();
        config->SetBalanceWeight({1, 3, nullptr});
        config->SetDataPos({{0, 0}, {0, 3}});
        EXPECT(context->SetMultiOutputs(0, parts, options) == FLOW_FUNC_ERR_PARAM_INVALID);
        config->SetDataPos({{0, 0}, {0, 1}});
        config->SetAffinityPolicy(AffinityPolicy::ROW_AFFINITY);
        EXPECT(context->SetMultiOutputs(0, parts, options) == FLOW_FUNC_ERR_PARAM_INVALID);
        config->SetAffinityPolicy(AffinityPolicy::NO_AFFINITY);
        EXPECT(context->SetMultiOutputs(0, parts, options) == FLOW_FUNC_SUCCESS);
        config->SetDataPos({{0, 2}});
        return context->SetOutput(0, parts[0], options);
    }

private:
    Shape told_ = {0, 0};
};
FLOW_FUNC_REGISTRAR(Stages)
    .RegProcFunc("check", &Stages::Check)
    .RegProcFunc("watch", &Stages::Watch)
    .RegProcFunc("scatter", &Stages::Scatter);

}  // namespace
