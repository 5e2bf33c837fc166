// Registration without the macros, AttrValue, the logger, and classes of the UDF's own.

class FLOW_FUNC_VISIBILITY Scale : public MetaFlowFunc {
public:
    explicit Scale(const char *param) : param_(param) {}

    int32_t Init() override {
        attr_ = context_->GetAttr(param_);
        return attr_ ? FLOW_FUNC_SUCCESS : FLOW_FUNC_ERR_ATTR_NOT_EXITS;
    }

    int32_t Proc(const Msgs &inputs) override {
        int64_t factor = 0;
        float other = 5;
        Shape list = {5};
        EXPECT(attr_->GetVal(factor) == FLOW_FUNC_SUCCESS);
        EXPECT(attr_->GetVal(other) == FLOW_FUNC_ERR_ATTR_TYPE_MISMATCH && other == 5);
        EXPECT(attr_->GetVal(list) == FLOW_FUNC_ERR_ATTR_TYPE_MISMATCH && list == Shape{5});
        return context_->SetOutput(0, Numbers(context_, {Number(inputs[0]) * factor}));
    }

private:
    const char *param_;
    std::shared_ptr<const AttrValue> attr_;
};

// Lends its context to another UDF.
class Wrapping : public MetaFlowFunc {
    int32_t Init() override {
        inner_.SetContext(context_);
        return inner_.Init();
    }
    int32_t Proc(const Msgs &inputs) override { return inner_.Proc(inputs); }

    Scale inner_{"inner"};
};
REGISTER_FLOW_FUNC(std::string("wrapping"), Wrapping);

struct Counter : MetaMultiFunc {
    int32_t Init(const std::shared_ptr<MetaParams> &) override { return count += 100, FLOW_FUNC_SUCCESS; }
    int32_t Count(const Context &context, const Msgs &) { return context->SetOutput(0, Numbers(context, {++count})); }
    int64_t count = 0;
};

using Procs = std::map<AscendString, PROC_FUNC_WITH_CONTEXT>;

MULTI_FUNC_CREATOR_FUNC Counting(std::vector<AscendString> names, int32_t code = FLOW_FUNC_SUCCESS) {
    return [=](std::shared_ptr<MetaMultiFunc> &udf, Procs &procs) {
        const auto counter = std::make_shared<Counter>();
        udf = counter;
        for (const AscendString &name : names) {
            procs[name] = std::bind(&Counter::Count, counter.get(), std::placeholders::_1, std::placeholders::_2);
        }
        return code;
    };
}

bool Register() {
    static FlowFuncRegistrar<Counter> registrar;
    registrar.RegProcFunc("c", &Counter::Count).RegProcFunc("d", &Counter::Count);
    return RegisterFlowFunc("scale", [] { return std::make_shared<Scale>("factor"); }) &&
           RegisterFlowFunc("null", [] { return std::shared_ptr<MetaFlowFunc>(); }) &&
           RegisterMultiFunc("a", Counting({"a", "b"})) && RegisterMultiFunc("b", Counting({"a", "b"})) &&
           RegisterMultiFunc("apart", Counting({"apart"})) && RegisterMultiFunc("unmapped", Counting({"a"})) &&
           RegisterMultiFunc("refusing", Counting({"refusing"}, 7)) &&
           RegisterMultiFunc("no object", [](std::shared_ptr<MetaMultiFunc> &, Procs &) { return 0; }) &&
           !RegisterFlowFunc("x", nullptr) && !RegisterMultiFunc(nullptr, Counting({}));
}
const bool registered = Register();

struct OwnTensor : Tensor {
    const Shape &GetShape() const override { return shape; }
    Type GetDataType() const override { return Type::DT_INT64; }
    void *GetData() const override { return &number; }
    uint64_t GetDataSize() const override { return sizeof(number); }

    Shape shape = {1};
    mutable int64_t number = 7;
};

struct Various : MetaMultiFunc {
    int32_t Own(const Context &context, const Msgs &) {
        const AscendString a("a"), b("b");
        EXPECT(registered && b > a && !(a > a) && a <= a && !(b <= a) && a >= a && !(a >= b));
        EXPECT(context->SetOutput(0, std::make_shared<FlowMsg>()) == FLOW_FUNC_ERR_PARAM_INVALID);
        const auto tensor = std::make_shared<OwnTensor>();
        tensor->shape = {2};
        EXPECT(!context->ToFlowMsg(tensor));
        tensor->shape = {1};
        const MetaRunContext &fixed = *context;
        EXPECT(fixed.AllocTensorMsg({1}, Type::DT_INT8) && fixed.AllocRawDataMsg(1));
        return fixed.SetOutput(0, fixed.ToFlowMsg(tensor));
    }

    int32_t Log(const Context &context, const Msgs &) {
        Shape enabled;
        for (FlowFuncLogType type : {FlowFuncLogType::DEBUG_LOG, FlowFuncLogType::RUN_LOG}) {
            FlowFuncLogger &logger = FlowFuncLogger::GetLogger(type);
            const int number = static_cast<int>(type);
            logger.Debug("debug %d", number);
            logger.Info("info %d", number);
            logger.Warn("warn %d", number);
            logger.Error("error %d of %s", number, FlowFuncLogger::GetLogExtHeader());
            using Level = FlowFuncLogLevel;
            for (Level level : {Level::DEBUG, Level::INFO, Level::WARN, Level::ERROR}) {
                enabled.push_back(logger.IsLogEnable(level));
            }
        }
        return context->SetOutput(0, Numbers(context, enabled));
    }
};
FLOW_FUNC_REGISTRAR(Various).RegProcFunc("own", &Various::Own).RegProcFunc("log", &Various::Log);
