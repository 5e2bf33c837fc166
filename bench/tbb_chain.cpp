// The oneTBB peer of bench/native.py: a chain of lightweight nodes that pass a pointer on.
// They are serial, as dflow's are. oneTBB runs a body inline only if it is noexcept.
#include <oneapi/tbb/flow_graph.h>

#include <chrono>
#include <deque>

namespace flow = oneapi::tbb::flow;
using Node = flow::function_node<const float *, const float *, flow::queueing_lightweight>;

// Seconds for each message, or -1 if any was lost.
extern "C" double tbb_chain(int length, long messages) {
    static const float message[16] = {};
    flow::graph graph;
    std::deque<Node> nodes;
    long arrived = 0;
    for (int i = 0; i < length; i++) {
        long *counter = i == length - 1 ? &arrived : nullptr;
        nodes.emplace_back(graph, flow::serial, [counter](const float *in) noexcept {
            if (counter) ++*counter;
            return in;
        });
        if (i > 0) flow::make_edge(nodes[i - 1], nodes[i]);
    }
    auto start = std::chrono::steady_clock::now();
    for (long i = 0; i < messages; i++) nodes.front().try_put(message);
    graph.wait_for_all();
    std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    return arrived == messages ? elapsed.count() / messages : -1;
}
