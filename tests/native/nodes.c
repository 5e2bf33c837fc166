/* The nodes that the tests load. */
#include <dflow.h>
#include <dlfcn.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NODE(name, flags)                                      \
    static int32_t name##_process(dflow_context *, void *);    \
    DFLOW_NODE(name, NULL, name##_process, NULL, flags);       \
    static int32_t name##_process(dflow_context *c, void *state)

static int32_t emit_int(dflow_context *c, uint32_t port, int64_t value) {
    void *out;
    DFLOW_TRY(dflow_output(c, port, DFLOW_INT64, 0, NULL, &out));
    *(int64_t *)out = value;
    return DFLOW_OK;
}

static int32_t read_int(dflow_context *c, uint32_t port, int64_t *value) {
    dflow_view in;
    DFLOW_TRY(dflow_read(c, port, DFLOW_INT64, &in));
    if (in.count != 1) return dflow_fail(c, "expected one number, got %zu", in.count);
    *value = *(int64_t *)in.data;
    return DFLOW_OK;
}

static int64_t param(dflow_context *c, const char *name, int64_t absent) {
    const dflow_param *found;
    return dflow_get_param(c, name, DFLOW_PARAM_INT, &found) ? absent : found->integer;
}

/* Every output gets the first input. */
NODE(forward, 0) {
    dflow_msg *in;
    DFLOW_TRY(dflow_input(c, 0, &in));
    for (uint32_t port = 0; port < c->outputs; port++) DFLOW_TRY(dflow_emit(c, port, in));
    return DFLOW_OK;
}

/* Adds 1 to each element. A first element of `fails_on` fails; one of `skips` is skipped. */
NODE(add_one, 0) {
    dflow_view in;
    void *out;
    DFLOW_TRY(dflow_read(c, 0, DFLOW_INT64, &in));
    const int64_t *values = in.data;
    if (in.count && values[0] == param(c, "fails_on", -1))
        return dflow_fail(c, "%lld is not to my taste", (long long)values[0]);
    if (in.count && values[0] == param(c, "skips", -1)) return DFLOW_OK;
    if (in.count && values[0] == param(c, "crashes_on", -1)) abort();
    DFLOW_TRY(dflow_output(c, 0, DFLOW_INT64, in.ndim, in.shape, &out));
    for (size_t i = 0; i < in.count; i++) ((int64_t *)out)[i] = values[i] + 1;
    return DFLOW_OK;
}

NODE(negate_in_place, 0) {
    dflow_msg *msg;
    dflow_view in;
    DFLOW_TRY(dflow_input(c, 0, &msg));
    DFLOW_TRY(dflow_make_writable(msg));
    DFLOW_TRY(dflow_read(c, 0, DFLOW_INT64, &in));
    for (size_t i = 0; i < in.count; i++) ((int64_t *)in.data)[i] *= -1;
    return dflow_emit(c, 0, msg);
}

/* The sum of all elements of all inputs, each weighted by 1000 to the power of its port. */
NODE(total, 0) {
    int64_t sum = 0, weight = 1;
    for (uint32_t port = 0; port < c->input_count; port++, weight *= 1000) {
        dflow_view in;
        DFLOW_TRY(dflow_read(c, port, DFLOW_INT64, &in));
        for (size_t i = 0; i < in.count; i++) sum += weight * ((int64_t *)in.data)[i];
    }
    return emit_int(c, 0, sum);
}

/* For n: 0 to n - 1, on one port after another. Then fails, if n is `fails_on`. */
NODE(count_up, DFLOW_EMITS_MANY) {
    int64_t n;
    DFLOW_TRY(read_int(c, 0, &n));
    for (uint32_t port = 0; port < c->outputs; port++)
        for (int64_t i = 0; i < n; i++) DFLOW_TRY(emit_int(c, port, i));
    return n == param(c, "fails_on", -1) ? dflow_fail(c, "too late") : DFLOW_OK;
}

NODE(emits_twice, 0) {
    emit_int(c, 0, 1);
    emit_int(c, 0, 2);
    return DFLOW_OK;
}

NODE(returns_a_code, 0) {
    param(c, "absent", 0);
    return 9900001;
}

/* Emits its input twice: as it came, and then flat and stamped. */
NODE(restamp, DFLOW_EMITS_MANY) {
    dflow_msg *in;
    dflow_header header;
    dflow_view view;
    DFLOW_TRY(dflow_input(c, 0, &in));
    DFLOW_TRY(dflow_emit(c, 0, in));
    dflow_get_header(in, &header);
    dflow_get_view(in, &view);
    header.end_time = header.start_time + header.user_data[0];
    int64_t flat = (int64_t)view.count;
    DFLOW_TRY(dflow_set_header(in, &header));
    DFLOW_TRY(dflow_reshape(in, 1, &flat));
    return dflow_emit(c, 0, in);
}

/* The input's type, dtype, size and writability. */
NODE(inspect, 0) {
    dflow_view in;
    void *out;
    int64_t four = 4;
    DFLOW_TRY(dflow_read(c, 0, DFLOW_NO_DTYPE, &in));
    DFLOW_TRY(dflow_output(c, 0, DFLOW_INT64, 1, &four, &out));
    int64_t facts[] = {in.type, in.dtype, (int64_t)in.size, in.writable};
    memcpy(out, facts, sizeof facts);
    return DFLOW_OK;
}

NODE(instance_id, 0) { return emit_int(c, 0, 10 * c->instance_count + c->instance_id); }

NODE(process_id, 0) { return emit_int(c, 0, getpid()); }

NODE(logs, 0) {
    c->api->log(DFLOW_LOG_ERROR, "100% native");
    return emit_int(c, 0, c->api->log_enabled(DFLOW_LOG_DEBUG));
}

/* Adds 1, or 1000 if the thread holds the GIL. */
NODE(counts_gil, 0) {
    int (*holds_gil)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, "PyGILState_Check");
    int64_t n;
    DFLOW_TRY(read_int(c, 0, &n));
    return emit_int(c, 0, n + (holds_gil() ? 1000 : 1));
}

static int wait_for_byte(int fd) {
    char byte;
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, 20000) == 1 && read(fd, &byte, 1) == 1;
}

/* Writes a byte to the pipe `tells`, waits for one from `waits`, and forwards its input. */
NODE(gate, 0) {
    int tells = param(c, "tells", -1), waits = param(c, "waits", -1);
    if (tells >= 0 && write(tells, "x", 1) != 1) return DFLOW_FAILED;
    if (waits >= 0 && !wait_for_byte(waits)) return DFLOW_TIMEOUT;
    return forward_process(c, state);
}

/* For ctypes.PyDLL, which keeps the GIL: lets `count` messages in, and waits for them to arrive. */
DFLOW_EXPORT int let_through(int opens, int arrivals, int count) {
    int arrived = 0;
    for (int i = 0; i < count; i++)
        if (write(opens, "x", 1) != 1) return -1;
    while (arrived < count && wait_for_byte(arrivals)) arrived++;
    return arrived;
}

/* ---- A node with state: it gives the message before the one in hand. ---- */

DFLOW_EXPORT _Atomic int live_instances = 0;

static int32_t delay_init(dflow_context *c, void **state) {
    const dflow_param *reason;
    if (dflow_get_param(c, "refuses", DFLOW_PARAM_STRING, &reason) == DFLOW_OK)
        return dflow_fail(c, "%s", reason->text);
    if (!(*state = calloc(1, sizeof(dflow_msg *)))) return DFLOW_NO_MEMORY;
    live_instances++;
    return DFLOW_OK;
}

static int32_t delay_process(dflow_context *c, void *state) {
    dflow_msg **kept = state, *in;
    DFLOW_TRY(dflow_input(c, 0, &in));
    if (*kept) DFLOW_TRY(dflow_emit(c, 0, *kept));
    dflow_release(*kept);
    dflow_retain(*kept = in);
    return DFLOW_OK;
}

static void delay_destroy(void *state) {
    dflow_release(*(dflow_msg **)state);
    free(state);
    live_instances--;
}

DFLOW_NODE(delay, delay_init, delay_process, delay_destroy, 0);

/* ---- Prints its param "value" into a raw message. ---- */

static void print(FILE *to, const dflow_param *p) {
    dflow_view view;
    switch (p->kind) {
    case DFLOW_PARAM_BOOL: fputs(p->integer ? "true" : "false", to); break;
    case DFLOW_PARAM_INT: fprintf(to, "%lld", (long long)p->integer); break;
    case DFLOW_PARAM_FLOAT: fprintf(to, "%.17g", p->real); break;
    case DFLOW_PARAM_STRING: fwrite(p->text, 1, p->count, to); break;
    case DFLOW_PARAM_DTYPE: fprintf(to, "dtype%d", (int)p->integer); break;
    case DFLOW_PARAM_DATA:
        dflow_get_view(p->data, &view);
        fprintf(to, "%zu of dtype%d from %d", view.count, view.dtype, *(uint8_t *)view.data);
        break;
    default:
        fputc('[', to);
        for (size_t i = 0; i < p->count; i++) print(to, &p->items[i]), fputc(';', to);
        fputc(']', to);
    }
}

NODE(prints_param, 0) {
    const dflow_param *value;
    char text[256];
    dflow_msg *msg;
    dflow_view view;
    DFLOW_TRY(dflow_get_param(c, "value", param(c, "kind", -1), &value));
    FILE *to = fmemopen(text, sizeof text, "w");
    print(to, value);
    size_t size = ftell(to);
    fclose(to);
    DFLOW_TRY(dflow_new_raw(c, size, &msg));
    dflow_get_view(msg, &view);
    memcpy(view.data, text, size);
    int32_t code = dflow_emit(c, 0, msg);
    dflow_release(msg);
    return code;
}

/* ---- Gets everything wrong. Fails, naming the call, unless each gives its code. ---- */

#define EXPECT(code, call) \
    if ((call) != (code)) return dflow_fail(c, "%s did not give %s", #call, #code)

NODE(misuses, 0) {
    const dflow_api *api = c->api;
    const int64_t four[] = {4}, negative[] = {-1}, vast[] = {INT64_MAX / 2, 4}, huge[] = {1LL << 60};
    const int64_t many[40] = {1};
    const dflow_param *found;
    dflow_msg *in, *msg = (dflow_msg *)c, *raw;
    dflow_view view;
    dflow_header header;
    float floats[5];
    int32_t code;
    uint64_t id;
    void *data = c;
    DFLOW_TRY(dflow_input(c, 0, &in));

    EXPECT(DFLOW_INVALID, dflow_input(c, 1, &msg));
    EXPECT(NULL, msg);
    EXPECT(DFLOW_INVALID, dflow_input(c, UINT32_MAX, &msg));
    EXPECT(DFLOW_INVALID, dflow_input(c, 0, NULL));
    EXPECT(DFLOW_INVALID, api->input(NULL, 0, &msg));
    EXPECT(DFLOW_INVALID, dflow_read(c, 7, DFLOW_INT64, &view));
    EXPECT(DFLOW_INVALID, dflow_read(c, 0, DFLOW_INT64, NULL));
    EXPECT(DFLOW_WRONG_TYPE, dflow_read(c, 0, DFLOW_FLOAT32, &view));
    EXPECT(DFLOW_WRONG_TYPE, dflow_read(c, 0, 12345, &view));
    EXPECT(1, view.data == NULL && view.count == 0);

    EXPECT(DFLOW_INVALID, dflow_output(c, 1, DFLOW_INT8, 1, four, &data));
    EXPECT(NULL, data);
    EXPECT(DFLOW_INVALID, dflow_output(c, UINT32_MAX, DFLOW_INT8, 1, four, &data));
    EXPECT(DFLOW_INVALID, dflow_output(c, 0, 5, 1, four, &data));
    EXPECT(DFLOW_INVALID, dflow_output(c, 0, -3, 1, four, &data));
    EXPECT(DFLOW_INVALID, dflow_output(c, 0, DFLOW_STRING, 1, four, &data));
    EXPECT(DFLOW_INVALID, dflow_output(c, 0, DFLOW_INT8, -1, four, &data));
    EXPECT(DFLOW_INVALID, dflow_output(c, 0, DFLOW_INT8, 33, many, &data));
    EXPECT(DFLOW_INVALID, dflow_output(c, 0, DFLOW_INT8, 1, NULL, &data));
    EXPECT(DFLOW_INVALID, dflow_output(c, 0, DFLOW_INT8, 1, negative, &data));
    EXPECT(DFLOW_INVALID, dflow_output(c, 0, DFLOW_INT8, 2, vast, &data));
    EXPECT(DFLOW_NO_MEMORY, dflow_output(c, 0, DFLOW_INT8, 1, huge, &data));
    EXPECT(DFLOW_INVALID, dflow_emit(c, 1, in));
    EXPECT(DFLOW_INVALID, dflow_emit(c, 0, NULL));

    EXPECT(DFLOW_NO_MEMORY, dflow_new_raw(c, SIZE_MAX, &msg));
    EXPECT(DFLOW_INVALID, api->new_raw(c, 8, 48, &msg));
    EXPECT(DFLOW_INVALID, api->new_tensor(c, DFLOW_INT8, 1, four, 2048, &msg));
    EXPECT(DFLOW_INVALID, api->new_shared(c, NULL, &msg));
    EXPECT(DFLOW_INVALID, api->wrap(c, DFLOW_FLOAT32, 1, four, floats, 15, NULL, NULL, &msg));
    EXPECT(DFLOW_INVALID,
           api->wrap(c, DFLOW_FLOAT32, 1, four, (char *)floats + 1, 16, NULL, NULL, &msg));

    EXPECT(DFLOW_INVALID, dflow_reshape(in, 1, four));
    EXPECT(DFLOW_INVALID, dflow_reshape(in, 33, many));
    EXPECT(DFLOW_INVALID, dflow_set_type(in, 65536));
    dflow_get_header(in, &header);
    header.user_data_size = DFLOW_MAX_USER_DATA + 1;
    EXPECT(DFLOW_INVALID, dflow_set_header(in, &header));
    DFLOW_TRY(api->new_raw(NULL, 4, 1024, &raw));
    dflow_get_view(raw, &view);
    EXPECT(0, (uintptr_t)view.data % 1024);
    EXPECT(DFLOW_INVALID, dflow_set_type(raw, DFLOW_MSG_TENSOR));
    EXPECT(DFLOW_INVALID, dflow_reshape(raw, 1, four));
    dflow_release(raw);

    EXPECT(DFLOW_NO_PARAM, dflow_get_param(c, "absent", -1, &found));
    EXPECT(DFLOW_INVALID, dflow_get_param(c, NULL, -1, &found));
    EXPECT(DFLOW_INVALID, dflow_get_param(c, "absent", 99, &found));
    EXPECT(DFLOW_UNSUPPORTED, api->dequeue(c, 0, 0, &msg));
    EXPECT(DFLOW_UNSUPPORTED, api->get_exception(c, &code, &id));
    return dflow_emit(c, 0, in);
}

/* ---- Symbols that must be refused. ---- */

DFLOW_EXPORT const dflow_node from_the_future = {DFLOW_MAGIC, 99, 0, NULL, forward_process, NULL};
DFLOW_NODE(without_process, NULL, NULL, NULL, 0);
