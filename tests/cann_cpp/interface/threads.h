// UDFs that send from threads of their own, and sources.

#include <unistd.h>

#include <atomic>
#include <future>
#include <thread>

// The test makes this file when the threads may go on, which works in another process too.
void AwaitGate(const AscendString &gate) {
    while (access(gate.GetString(), F_OK) != 0) usleep(1000);
}

// Tells the test a code, in the file `gate`.result.
void Report(const AscendString &gate, int32_t code) {
    FILE *file = std::fopen((std::string(gate.GetString()) + ".result").c_str(), "w");
    std::fprintf(file, "%d\n", code);
    std::fclose(file);
}

class Threaded : public MetaFlowFunc {
public:
    ~Threaded() override {
        for (std::thread &thread : threads_) thread.join();
    }

protected:
    int32_t Init() override { return context_->GetAttr("gate", gate_); }

    AscendString gate_;
    std::vector<std::thread> threads_;
};

// Answers 0 in the call. After the gate it sends the input, and then the numbers up to it.
class Later : public Threaded {
    int32_t Proc(const Msgs &inputs) override {
        const Msg input = inputs[0];
        threads_.emplace_back([this, input] {
            AwaitGate(gate_);
            int32_t code = context_->SetOutput(0, input);
            for (int64_t i = 1; !code && i < Number(input); ++i) {
                code = context_->SetOutput(0, Numbers(context_, {i}));
            }
            Report(gate_, context_->SetOutput(1, input) == FLOW_FUNC_ERR_PARAM_INVALID ? code : -1);
        });
        return context_->SetOutput(0, Numbers(context_, {0}));
    }
};
REGISTER_FLOW_FUNC("later", Later);

// Three threads begin in Init, and each counts to 200 while calls come and go. Each uses one
// message again and again.
class Timers : public Threaded {
    int32_t Init() override {
        for (int64_t thread = 1; thread <= 3; ++thread) {
            std::promise<void> has_sent;
            std::future<void> first = has_sent.get_future();
            threads_.emplace_back(&Timers::Count, this, thread, std::move(has_sent));
            first.wait();
        }
        return FLOW_FUNC_SUCCESS;
    }

    void Count(int64_t thread, std::promise<void> has_sent) {
        const Msg msg = Numbers(context_, {thread, 0});
        for (int64_t i = 0; i < 200; ++i) {
            (&Number(msg))[1] = i;
            context_->SetOutput(0, msg);
            if (i == 0) has_sent.set_value();
            usleep(100);
        }
    }

    int32_t Proc(const Msgs &inputs) override {
        usleep(100);
        return context_->SetOutput(0, Numbers(context_, {0, Number(inputs[0])}));
    }
};
REGISTER_FLOW_FUNC("timers", Timers);

struct Senders : MetaMultiFunc {
    ~Senders() override {
        if (thread.joinable()) thread.join();
    }
    int32_t Init(const std::shared_ptr<MetaParams> &params) override {
        params->GetAttr("gate", gate);
        return FLOW_FUNC_SUCCESS;
    }

    int32_t Echo(const Context &context, const Msgs &inputs) { return context->SetOutput(0, inputs[0]); }

    int32_t Tick(const Context &context, const Msgs &inputs) {
        EXPECT(inputs.empty());
        return context->SetOutput(1, Numbers(context, {ticks++}));
    }

    int32_t TickApart(const Context &context, const std::vector<std::shared_ptr<FlowMsgQueue>> &) {
        return std::async(std::launch::async, [&] { return Tick(context, {}); }).get();
    }

    // A thread sends what the stream function has read, while that waits for more.
    int32_t Decode(const Context &context, const std::vector<std::shared_ptr<FlowMsgQueue>> &queues) {
        Msg msg;
        const int32_t code = queues[0]->Dequeue(msg);
        if (thread.joinable()) thread.join();
        if (code == FLOW_FUNC_SUCCESS) thread = std::thread([=] { context->SetOutput(0, msg); });
        return code;
    }

    int32_t Scatter(const Context &context, const Msgs &) {
        thread = std::thread([=] {
            AwaitGate(gate);
            OutOptions options;
            options.MutableBalanceConfig()->SetBalanceWeight({1, 2, nullptr});
            options.MutableBalanceConfig()->SetDataPos({{0, 1}, {0, 0}});
            context->SetMultiOutputs(0, {Numbers(context, {1}), Numbers(context, {2})}, options);
        });
        return context->SetOutput(0, Numbers(context, {0}));
    }

    // The thread outlives the object, and sends until it is told that the graph has gone.
    int32_t Detach(const Context &context, const Msgs &inputs) {
        const AscendString file = gate;
        std::thread([context, inputs, file] {
            while (context->SetOutput(0, inputs[0]) == FLOW_FUNC_SUCCESS) usleep(100);
            AwaitGate(file);
            Report(file, context->SetOutput(0, Numbers(context, {0})));
        }).detach();
        return FLOW_FUNC_SUCCESS;
    }

    // The thread counts as fast as it is let. A second call stops it, and waits for it.
    int32_t Flood(const Context &context, const Msgs &inputs) {
        if (thread.joinable()) {
            stops = true;
            thread.join();
            return context->SetOutput(0, inputs[0]);
        }
        thread = std::thread([=] {
            AwaitGate(gate);
            while (!stops && context->SetOutput(0, Numbers(context, {ticks++})) == FLOW_FUNC_SUCCESS) {}
        });
        return FLOW_FUNC_SUCCESS;
    }

    AscendString gate;
    std::atomic<bool> stops{false};
    int64_t ticks = 0;
    std::thread thread;
};
FLOW_FUNC_REGISTRAR(Senders)
    .RegProcFunc("echo", &Senders::Echo)
    .RegProcFunc("tick", &Senders::Tick)
    .RegProcFunc("tick apart", &Senders::TickApart)
    .RegProcFunc("decode", &Senders::Decode)
    .RegProcFunc("flood", &Senders::Flood)
    .RegProcFunc("scatter", &Senders::Scatter)
    .RegProcFunc("detach", &Senders::Detach);
