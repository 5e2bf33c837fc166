// Tensor lists, and tensors of the narrow and Q types.

uint8_t *Bytes(const Tensor *tensor) { return static_cast<uint8_t *>(tensor->GetData()); }

// The bytes count up from `first`.
void Fill(Tensor *tensor, uint8_t first) {
    for (uint64_t i = 0; i < tensor->GetDataSize(); ++i) Bytes(tensor)[i] = static_cast<uint8_t>(first + i);
}

struct Packs : MetaMultiFunc {
    int32_t List(const Context &context, const Msgs &) {
        EXPECT(!context->AllocTensorListMsg({{1}, {1}}, {Type::DT_INT8}));
        EXPECT(!context->AllocTensorListMsg({{1}, {-1}}, {Type::DT_INT8, Type::DT_INT8}));
        EXPECT(!context->AllocTensorListMsg({{1}}, {Type::DT_STRING}));
        EXPECT(!context->AllocTensorListMsg({{1}}, {Type::DT_INT8}, 48));
        EXPECT(!context->AllocTensorListMsg({Shape(33, 1)}, {Type::DT_INT8}));
        EXPECT(!context->AllocTensorListMsg({{1LL << 40, 1LL << 40}}, {Type::DT_INT8}));
        EXPECT(!context->AllocTensorListMsg(std::vector<Shape>(64, Shape{1LL << 59}),
                                            std::vector<Type>(64, Type::DT_INT8)));
        EXPECT(context->AllocTensorListMsg({}, {})->GetTensorList().empty());

        const Msg msg = context->AllocTensorListMsg(
            {{6}, {}, {0, 2}, {3}}, {Type::DT_INT16, Type::DT_DOUBLE, Type::DT_FLOAT, Type::DT_INT4}, 128);
        EXPECT(msg->GetMsgType() == MsgType::MSG_TYPE_TENSOR_LIST && !msg->GetTensor());
        uint8_t first = 0;
        for (Tensor *tensor : msg->GetTensorList()) {
            EXPECT(reinterpret_cast<uintptr_t>(tensor->GetData()) % 128 == 0);
            EXPECT(tensor->GetDataBufferSize() == (tensor->GetDataSize() ? 128 : 0));
            Fill(tensor, first += 10);
        }
        Tensor *table = msg->GetTensorList()[0];
        EXPECT(table->Reshape({5}) == FLOW_FUNC_ERR_PARAM_INVALID && table->Reshape({2, 3}) == 0);
        EXPECT(table->GetShape() == (Shape{2, 3}));
        EXPECT(msg->SetMsgType(MsgType::MSG_TYPE_RAW_MSG) == 0 && msg->GetTensorList().empty());
        EXPECT(msg->SetMsgType(MsgType::MSG_TYPE_TENSOR_LIST) == 0 && msg->GetTensorList()[0] == table);
        return context->SetOutput(0, msg);
    }

    // Nine elements of the type that the input names, through the factory.
    int32_t Narrow(const Context &context, const Msgs &inputs) {
        const Type type = static_cast<Type>(Number(inputs[0]));
        EXPECT(!context->AllocTensorMsg({1}, Type::DT_UNDEFINED));
        const std::shared_ptr<Tensor> tensor = FlowBufferFactory::AllocTensor({9}, type);
        EXPECT(tensor->Reshape({10}) == FLOW_FUNC_ERR_PARAM_INVALID && tensor->Reshape({3, 3}) == 0);
        const Msg msg = context->ToFlowMsg(tensor), direct = context->AllocTensorMsg({9}, type);
        Fill(tensor.get(), 1);
        void *data = nullptr;
        uint64_t size = 0;
        EXPECT(msg->GetRawData(data, size) == 0 && data == tensor->GetData());
        EXPECT(size == tensor->GetDataSize() && size == direct->GetTensor()->GetDataSize());
        EXPECT(msg->SetMsgType(MsgType::MSG_TYPE_RAW_MSG) == FLOW_FUNC_ERR_PARAM_INVALID);
        return context->SetOutput(0, msg);
    }

    int32_t First(const Context &context, const Msgs &inputs) {
        const std::shared_ptr<Tensor> first(inputs[0], inputs[0]->GetTensorList().at(0));
        return context->SetOutput(0, context->ToFlowMsg(first));
    }

    // The message's type; then each tensor's type, count, size, first and last bytes, and shape.
    int32_t Read(const Context &context, const Msgs &inputs) {
        Shape facts = {static_cast<int64_t>(inputs[0]->GetMsgType())};
        for (const Tensor *tensor : inputs[0]->GetTensorList()) {
            const int64_t size = static_cast<int64_t>(tensor->GetDataSize());
            EXPECT(tensor->GetDataBufferSize() >= tensor->GetDataSize());
            facts.insert(facts.end(), {static_cast<int64_t>(tensor->GetDataType()), tensor->GetElementCnt(), size});
            if (size) facts.insert(facts.end(), {Bytes(tensor)[0], Bytes(tensor)[size - 1]});
            facts.insert(facts.end(), tensor->GetShape().begin(), tensor->GetShape().end());
        }
        return context->SetOutput(0, Numbers(context, facts));
    }
};
FLOW_FUNC_REGISTRAR(Packs)
    .RegProcFunc("list", &Packs::List)
    .RegProcFunc("narrow", &Packs::Narrow)
    .RegProcFunc("first", &Packs::First)
    .RegProcFunc("read", &Packs::Read);
