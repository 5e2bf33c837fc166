/* A LiteRT delegate that takes the first operator whose code is its option "operator", runs it with
 * LiteRT's own kernel, and counts those runs.
 *
 * LiteRT's wheel has no headers, so the little that is needed of its C interface is declared here.
 */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct { int size, data[1]; } Ints;
typedef struct Context Context;
typedef struct Delegate Delegate;

typedef struct {
    void *init, *free;
    int (*prepare)(Context *, void *node);
    int (*invoke)(Context *, void *node);
    void *profiling_string;
    int32_t code;
    const char *name;
    int version;
    void *unused[3];
} Kernel;

struct Context {
    size_t tensor_count;
    int (*get_plan)(Context *, Ints **);
    void *unused[5];
    int (*get_node)(Context *, int, void **node, Kernel **);
    int (*replace_nodes)(Context *, Kernel, const Ints *, Delegate *);
};

struct Delegate {
    intptr_t code;
    int (*prepare)(Context *, Delegate *);
    void *unused[5];
};

_Atomic int runs;
static int (*own_invoke)(Context *, void *);

static int invoke(Context *context, void *node) {
    runs++;
    return own_invoke(context, node);
}

static int take_operator(Context *context, Delegate *delegate) {
    Ints *plan;
    if (context->get_plan(context, &plan)) return 1;
    const int *indices = plan->data;
    for (int i = 0; i < plan->size; i++) {
        void *node;
        Kernel *own;
        if (context->get_node(context, indices[i], &node, &own)) return 1;
        if (own->code != delegate->code) continue;
        own_invoke = own->invoke;
        Kernel kernel = {.prepare = own->prepare, .invoke = invoke, .name = "counting"};
        return context->replace_nodes(context, kernel, &(Ints){1, {indices[i]}}, delegate);
    }
    return 0;
}

Delegate *tflite_plugin_create_delegate(
    char **keys, char **values, size_t count, void (*report)(const char *)) {
    if (count != 1 || strcmp(keys[0], "operator")) {
        report("it needs the option operator");
        return NULL;
    }
    Delegate *delegate = calloc(1, sizeof *delegate);
    *delegate = (Delegate){.code = atoi(values[0]), .prepare = take_operator};
    return delegate;
}

void tflite_plugin_destroy_delegate(Delegate *delegate) { free(delegate); }
