#include <stdexcept>
#include <thread>

#include "common.h"
#include "flow_func/meta_flow_func.h"

namespace FlowFunc {

class Add : public MetaFlowFunc {
public:
    int32_t Init() override { return context_->GetAttr("scale", scale_); }

    int32_t Proc(const Msgs &inputs) override {
        if (inputs[0]->GetRetCode() != 0) return context_->SetOutput(0, inputs[0]);
        const Tensor *a = inputs[0]->GetTensor(), *b = inputs[1]->GetTensor();
        Msg sum = context_->AllocTensorMsg(a->GetShape(), a->GetDataType());
        if (a->GetShape() != b->GetShape()) {
            sum->SetRetCode(FLOW_FUNC_ERR_PARAM_INVALID);
            return context_->SetOutput(0, sum);
        }
        for (int64_t i = 0; i < a->GetElementCnt(); ++i) {
            Floats(sum->GetTensor())[i] = (Floats(a)[i] + Floats(b)[i]) * scale_;
        }
        return context_->SetOutput(0, sum);
    }

private:
    static float *Floats(const Tensor *tensor) { return static_cast<float *>(tensor->GetData()); }
    float scale_ = 0;
};
REGISTER_FLOW_FUNC("add", Add);

// Sends its input on, and then what it can see of it.
class Describe : public MetaFlowFunc {
    int32_t Init() override { return FLOW_FUNC_SUCCESS; }

    int32_t Proc(const Msgs &inputs) override {
        const Msg &in = inputs[0];
        const Tensor *tensor = in->GetTensor();
        void *data = nullptr;
        uint64_t size = 0;
        uint8_t user[2];
        EXPECT(in->GetRawData(data, size) == 0 && context_->GetUserData(user, 2, 1) == 0);
        EXPECT(!tensor || (tensor->GetData() == data && tensor->GetDataSize() == size));
        Shape facts = {static_cast<int64_t>(in->GetMsgType()), static_cast<int64_t>(size),
                       tensor ? static_cast<int64_t>(tensor->GetDataType()) : -1,
                       tensor ? tensor->GetElementCnt() : -1};
        for (uint64_t field : {in->GetTransactionId(), in->GetStartTime(), in->GetEndTime()}) {
            facts.push_back(static_cast<int64_t>(field));
        }
        facts.insert(facts.end(), {in->GetFlowFlags(), user[0], user[1]});
        EXPECT(context_->SetOutput(0, in) == 0);
        return context_->SetOutput(1, Numbers(context_, facts));
    }
};
REGISTER_FLOW_FUNC("describe", Describe);

// Sends one message of each kind, and makes each mistake.
class Make : public MetaFlowFunc {
    int32_t Init() override {
        table_ = FlowBufferFactory::AllocTensor({6}, TensorDataType::DT_INT16);
        for (int16_t i = 0; i < 6; ++i) static_cast<int16_t *>(table_->GetData())[i] = i;
        EXPECT(context_->SetOutput(0, context_->ToFlowMsg(table_)) == FLOW_FUNC_ERR_NOT_SUPPORT);
        EXPECT(table_->Reshape({4}) == FLOW_FUNC_ERR_PARAM_INVALID && table_->Reshape({2, 3}) == 0);
        EXPECT(table_->GetShape() == (Shape{2, 3}));
        return FLOW_FUNC_SUCCESS;
    }

    int32_t Proc(const Msgs &inputs) override {
        const TensorDataType type = TensorDataType::DT_FLOAT;
        char user[2];
        EXPECT(!context_->AllocTensorMsg({-1}, type) && !context_->AllocTensorMsg(Shape(33, 1), type));
        EXPECT(!context_->AllocTensorMsg({1LL << 40, 1LL << 40}, type));
        EXPECT(!context_->AllocTensorMsg({1}, TensorDataType::DT_STRING));
        EXPECT(!context_->AllocTensorMsgWithAlign({1}, type, 48) && !context_->AllocRawDataMsg(-1));
        EXPECT(!context_->AllocRawDataMsg(1, 2048) && !context_->ToFlowMsg(nullptr));
        EXPECT(context_->SetOutput(1, inputs[0]) == FLOW_FUNC_ERR_PARAM_INVALID);
        EXPECT(context_->SetOutput(0, nullptr) == FLOW_FUNC_ERR_PARAM_INVALID);
        EXPECT(context_->SetMultiOutputs(0, {inputs[0], nullptr}, {}) == FLOW_FUNC_ERR_PARAM_INVALID);
        EXPECT(context_->GetUserData(user, 2, 63) == FLOW_FUNC_ERR_PARAM_INVALID);
        const Msg aligned = context_->AllocTensorMsgWithAlign({1}, type, 1024);
        EXPECT(reinterpret_cast<uintptr_t>(aligned->GetTensor()->GetData()) % 1024 == 0);

        const Msg table = context_->ToFlowMsg(table_), raw = context_->AllocRawDataMsg(3);
        table->SetStartTime(7);
        table->SetEndTime(9);
        table->SetFlowFlags(static_cast<uint32_t>(FlowFlag::FLOW_FLAG_SEG));
        void *data = nullptr;
        uint64_t size = 0;
        EXPECT(raw->GetRawData(data, size) == 0 && size == 3 && !raw->GetTensor());
        std::string("abc").copy(static_cast<char *>(data), 3);
        raw->SetMsgType(MsgType::MSG_TYPE_USER_DEFINE_START);
        const Msg empty = context_->AllocEmptyDataMsg(MsgType::MSG_TYPE_TENSOR_DATA);
        return context_->SetMultiOutputs(0, {table, raw, empty}, OutOptions());
    }

    std::shared_ptr<Tensor> table_;
};
REGISTER_FLOW_FUNC("make", Make);

// Keeps each input until the next comes, and doubles it in place.
class Delay : public MetaFlowFunc {
    int32_t Init() override { return FLOW_FUNC_SUCCESS; }

    int32_t Proc(const Msgs &inputs) override {
        const Msg last = kept_;
        kept_ = inputs[0];
        Number(kept_) *= 2;
        return last ? context_->SetOutput(0, last) : FLOW_FUNC_SUCCESS;
    }

    Msg kept_;
};
REGISTER_FLOW_FUNC("delay", Delay);

class Params : public MetaFlowFunc {
    template <typename T>
    bool Is(const char *name, const T &expected) {
        T value = T();
        return context_->GetAttr(name, value) == FLOW_FUNC_SUCCESS && value == expected;
    }

    int32_t Init() override {
        using Type = TensorDataType;
        EXPECT(Is("bool", true) && Is<int64_t>("int", -(1LL << 40)) && Is("float", 0.1F));
        EXPECT(Is("type", Type::DT_UINT16) && Is<AscendString>("text", "größe"));
        EXPECT(Is<std::vector<bool>>("bools", {true, false}) && Is<Shape>("ints", {1, 2}));
        EXPECT(Is<std::vector<float>>("floats", {0.5F}) && Is<Shape>("none", {}));
        EXPECT(Is<std::vector<Type>>("types", {Type::DT_BOOL, Type::DT_DOUBLE}));
        EXPECT(Is("texts", std::vector<AscendString>{AscendString("a"), AscendString("")}));
        EXPECT(Is<std::vector<Shape>>("shapes", {{1}, {}, {2, 3}}));
        int64_t number = 5;
        Shape numbers = {5};
        EXPECT(context_->GetAttr("absent", number) == FLOW_FUNC_ERR_ATTR_NOT_EXITS);
        EXPECT(context_->GetAttr("bool", number) == FLOW_FUNC_ERR_ATTR_TYPE_MISMATCH);
        EXPECT(context_->GetAttr("floats", numbers) == FLOW_FUNC_ERR_ATTR_TYPE_MISMATCH);
        EXPECT(number == 5 && numbers == Shape{5});
        EXPECT(Is<AscendString>("name", context_->GetName()));
        EXPECT(Is<AscendString>("path", context_->GetWorkPath()));
        EXPECT(context_->GetInputNum() == 1 && context_->GetOutputNum() == 2);
        return FLOW_FUNC_SUCCESS;
    }

    int32_t Proc(const Msgs &inputs) override { return context_->SetOutput(0, inputs[0]); }
};
REGISTER_FLOW_FUNC("params", Params);

int64_t g_calls = 0;

inline int64_t &InlineCalls() {
    static int64_t calls = 0;
    return calls;
}

class Identity : public MetaFlowFunc {
    int32_t Init() override { return FLOW_FUNC_SUCCESS; }

    int32_t Proc(const Msgs &) override {
        return context_->SetOutput(
            0, Numbers(context_, {context_->GetRunningDeviceId(), context_->GetRunningInstanceId(),
                                  context_->GetRunningInstanceNum(), ++g_calls, ++InlineCalls()}));
    }
};
REGISTER_FLOW_FUNC("identity", Identity);

class Invoke : public MetaFlowFunc {
    int32_t Init() override { return FLOW_FUNC_SUCCESS; }

    int32_t Proc(const Msgs &inputs) override {
        Msgs outputs = inputs;
        EXPECT(context_->RunFlowModel("absent", inputs, outputs, -1) == FLOW_FUNC_FAILED);
        EXPECT(outputs.empty());
        EXPECT(context_->RunFlowModel("inner", {inputs[0], inputs[0]}, outputs, 60000) == 0);
        EXPECT(context_->RunFlowModel("model", outputs, outputs, -1) == 0 && outputs.size() == 1);
        return context_->SetOutput(0, outputs[0]);
    }
};
REGISTER_FLOW_FUNC("invoke", Invoke);

class Threads : public MetaFlowFunc {
    int32_t Init() override { return FLOW_FUNC_SUCCESS; }

    int32_t Proc(const Msgs &inputs) override {
        std::vector<std::thread> threads;
        for (int64_t i = 0; i < Number(inputs[0]); ++i) {
            threads.emplace_back([this, i] { context_->SetOutput(0, Numbers(context_, {i})); });
        }
        for (std::thread &thread : threads) thread.join();
        return FLOW_FUNC_SUCCESS;
    }
};
REGISTER_FLOW_FUNC("threads", Threads);

// Sends on output 0, and returns only when its input, which the test shares, has become 0.
class Wait : public MetaFlowFunc {
    int32_t Proc(const Msgs &inputs) override {
        EXPECT(context_->SetOutput(0, Numbers(context_, {1})) == FLOW_FUNC_SUCCESS);
        while (__atomic_load_n(&Number(inputs[0]), __ATOMIC_ACQUIRE)) std::this_thread::yield();
        return context_->SetOutput(0, Numbers(context_, {2}));
    }
};
REGISTER_FLOW_FUNC("wait", Wait);

struct Unusual {};

class Fail : public MetaFlowFunc {
    int32_t Init() override {
        bool throws = false;
        context_->GetAttr("throws", throws);
        if (throws) throw std::invalid_argument("no weights at 100%s");
        return FLOW_FUNC_SUCCESS;
    }

    int32_t Proc(const Msgs &inputs) override {
        if (Number(inputs[0]) == 1) throw std::runtime_error("the sensor is cold");
        if (Number(inputs[0]) == 2) throw Unusual();
        if (Number(inputs[0]) == 3) context_->RaiseException(-7, 42);
        return Number(inputs[0]) == 4 ? 9900004 : FLOW_FUNC_SUCCESS;
    }
};
REGISTER_FLOW_FUNC("fail", Fail);
REGISTER_FLOW_FUNC("twice", Fail);
REGISTER_FLOW_FUNC("twice", Add);

class Logs : public MetaFlowFunc {
public:
    ~Logs() override { FLOW_FUNC_RUN_LOG_INFO("destroyed %s", context_->GetName()); }

private:
    int32_t Init() override { return FLOW_FUNC_SUCCESS; }

    int32_t Proc(const Msgs &inputs) override {
        FLOW_FUNC_LOG_DEBUG("debug");
        FLOW_FUNC_LOG_INFO("info");
        FLOW_FUNC_LOG_WARN("warn %d%%", 5);
        FLOW_FUNC_LOG_ERROR("error %s", std::string(5000, 'x').c_str());
        FLOW_FUNC_RUN_LOG_ERROR("run error");
        static struct Late {
            ~Late() { FLOW_FUNC_RUN_LOG_INFO("at exit"); }
            Msg kept;
        } late;
        late.kept = inputs[0];
        return context_->SetOutput(0, inputs[0]);
    }
};
REGISTER_FLOW_FUNC("logs", Logs);

}  // namespace FlowFunc
