// A program that tests UDFs with mocks, and no dflow. It exits with 0 if all is well.
#include "flow_func/meta_flow_func.h"
#include "workspace/common.h"

using namespace FlowFunc;

struct MockTensor : Tensor {
    void *GetData() const override { return &number; }
    mutable int64_t number = 0;
};

struct MockMsg : FlowMsg {
    Tensor *GetTensor() const override { return &tensor; }
    int32_t GetRetCode() const override { return 3; }
    mutable MockTensor tensor;
};

struct MockAttr : AttrValue {
    int32_t GetVal(int64_t &value) const override { return value = 10, FLOW_FUNC_SUCCESS; }
};

struct MockContext : MetaContext {
    std::shared_ptr<const AttrValue> GetAttr(const char *) const override { return std::make_shared<MockAttr>(); }
    Msg AllocTensorMsg(const Shape &, TensorDataType) override { return std::make_shared<MockMsg>(); }
    int32_t SetOutput(uint32_t, const Msg &msg) override { return sent.push_back(msg), FLOW_FUNC_SUCCESS; }
    Msgs sent;
};

struct MockQueue : FlowMsgQueue {
    int32_t Dequeue(Msg &msg, int32_t) override { return msg = std::make_shared<MockMsg>(), FLOW_FUNC_SUCCESS; }
};

class Scale : public MetaFlowFunc {
public:
    int32_t Init() override { return context_->GetAttr("factor", factor_); }
    int32_t Proc(const Msgs &inputs) override {
        return context_->SetOutput(0, Numbers(context_, {inputs[0]->GetRetCode() * factor_}));
    }

private:
    int64_t factor_ = 0;
};
REGISTER_FLOW_FUNC("scale", Scale);

int32_t Test() {
    MockContext context;
    MockQueue mock;
    FlowMsgQueue &queue = mock;
    Scale udf;
    Msg input;
    udf.SetContext(&context);
    EXPECT(queue.Dequeue(input) == 0 && udf.Init() == 0 && udf.Proc({input}) == 0);
    EXPECT(context.sent.size() == 1 && Number(context.sent[0]) == 30);
    EXPECT(input->GetTensorList() == std::vector<Tensor *>{input->GetTensor()});

    // What a mock leaves out is empty, or is refused.
    MetaContext &base = context;
    float real = 0;
    int32_t code = 0;
    uint64_t id = 0;
    Msgs outputs;
    EXPECT(base.GetAttr("factor", real) == FLOW_FUNC_ERR_ATTR_TYPE_MISMATCH && !MetaParams().GetAttr("x"));
    EXPECT(*base.GetName() == 0 && base.GetInputNum() == 0 && queue.Size() == 0);
    EXPECT(!base.AllocRawDataMsg(1) && !base.AllocEmptyDataMsg(MsgType::MSG_TYPE_RAW_MSG));
    EXPECT(!base.AllocTensorListMsg({}, {}) && !base.GetException(code, id));
    EXPECT(base.RunFlowModel("key", {input}, outputs, 0) != 0 && base.SetMultiOutputs(0, {input}, {}) != 0);
    EXPECT(input->GetStartTime() == 0 && input->SetStartTime(1) != 0 && !FlowMsg().GetTensor());
    EXPECT(input->GetTensor()->GetShape().empty() && input->GetTensor()->Reshape({1}) != 0);
    return 0;
}

int main() { return Test() != 0; }
