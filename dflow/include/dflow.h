/* dflow's C interface for nodes. C99 or C++11. docs/native.md is its manual.
 *
 * A node links to nothing: every function here calls through a table that dflow hands to it.
 * Structures and the table only ever grow at their ends, and DFLOW_VERSION then rises, so a node
 * loads in the dflow that it was built against and in every later one.
 *
 * A context serves one thread at a time. A message may be retained and released on any thread, and
 * read on several; change it on one only. A function that returns anything but DFLOW_OK has changed
 * nothing, and has set the message that it would have given to NULL.
 */
#ifndef DFLOW_H
#define DFLOW_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define DFLOW_VERSION 2
#define DFLOW_MAGIC UINT64_C(0x65646f6e776c6664)
#define DFLOW_MAX_RANK 32
#define DFLOW_MAX_USER_DATA 64

/* Return codes, with the numbers of their FLOW_FUNC_ kin. A node may return others of its own. */
enum {
    DFLOW_OK = 0,
    DFLOW_INVALID = 164000, /* a wrong port, dtype, shape, size or pointer */
    DFLOW_NO_PARAM = 164001,
    DFLOW_WRONG_TYPE = 164002, /* of a param or an input */
    DFLOW_FAILED = 564000,
    DFLOW_TIMEOUT = 564001,
    DFLOW_UNSUPPORTED = 564002, /* not for this kind of node */
    DFLOW_CLOSING = 564004,
    DFLOW_NO_MEMORY = 564101
};

/* Element types, with the numbers of dflow.DT_*. */
enum {
    DFLOW_NO_DTYPE = -1, /* of a message that is no tensor; to dflow_read, any message will do */
    DFLOW_FLOAT32 = 0,
    DFLOW_FLOAT16 = 1,
    DFLOW_INT8 = 2,
    DFLOW_INT32 = 3,
    DFLOW_UINT8 = 4,
    DFLOW_INT16 = 6,
    DFLOW_UINT16 = 7,
    DFLOW_UINT32 = 8,
    DFLOW_INT64 = 9,
    DFLOW_UINT64 = 10,
    DFLOW_FLOAT64 = 11,
    DFLOW_BOOL = 12,
    DFLOW_STRING = 13, /* can be read and forwarded, but not allocated */
    DFLOW_BFLOAT16 = 27
};

/* Message types. Those from 1024 to 65534 are registered by users; their bytes are serialized. */
enum { DFLOW_MSG_TENSOR = 0, DFLOW_MSG_RAW = 1, DFLOW_MSG_PICKLED = 65535 };

enum { DFLOW_FLAG_EOS = 1, DFLOW_FLAG_SEG = 2 };

enum { DFLOW_LOG_DEBUG, DFLOW_LOG_INFO, DFLOW_LOG_WARN, DFLOW_LOG_ERROR, DFLOW_LOG_RUN = 256 };

typedef struct dflow_api dflow_api;

/* A header and a payload, counted. Only dflow makes one. */
typedef struct dflow_msg {
    const dflow_api *api;
} dflow_msg;

typedef struct dflow_header {
    uint64_t transaction_id;
    uint64_t start_time;
    uint64_t end_time;
    uint32_t flow_flags;
    uint32_t route_label;
    uint32_t data_label;
    int32_t ret_code;
    uint8_t user_data_size;
    uint8_t user_data[DFLOW_MAX_USER_DATA];
} dflow_header;

/* A message's payload. Valid while the message is held, until it is reshaped or made writable. */
typedef struct dflow_view {
    void *data; /* C order, native byte order; NULL for an empty message */
    size_t size; /* in bytes */
    size_t count; /* of elements; of bytes if it is no tensor */
    const int64_t *shape;
    int32_t ndim;
    int32_t dtype;
    int32_t type; /* DFLOW_MSG_ */
    int32_t writable;
} dflow_view;

enum {
    DFLOW_PARAM_BOOL,
    DFLOW_PARAM_INT,
    DFLOW_PARAM_FLOAT,
    DFLOW_PARAM_STRING,
    DFLOW_PARAM_DTYPE,
    DFLOW_PARAM_LIST,
    DFLOW_PARAM_DATA /* an array or bytes */
};

/* One of the node's params. Valid until the node is destroyed. */
typedef struct dflow_param {
    int32_t kind;
    int64_t integer; /* BOOL, INT, DTYPE */
    double real; /* FLOAT, INT */
    const char *text; /* STRING: `count` bytes of UTF-8 and a NUL */
    const struct dflow_param *items; /* LIST: `count` of them */
    size_t count;
    const dflow_msg *data; /* DATA: read-only */
} dflow_param;

/* One function of one instance. Only dflow makes one; it is valid until the node is destroyed.
 * A node of df.native has one function. `init` is given the context of the first. */
typedef struct dflow_context {
    const dflow_api *api;
    const char *name; /* of the node */
    const char *work_path;
    const char *const *function_names;
    uint32_t function_count;
    uint32_t function; /* which of them this is */
    uint32_t inputs, outputs; /* of the whole node */
    uint32_t input_count; /* messages in this call, or queues if `streams` */
    uint32_t streams; /* the function reads its inputs with `dequeue` */
    int32_t device_id, instance_id, instance_count;
} dflow_context;

/* The node may emit more than once on a port in one call. Graphs then treat it as a generator. */
#define DFLOW_EMITS_MANY 1u

/* What a library exports: see DFLOW_NODE. Each instance gets one `init`, one `process` at a time,
 * and one `destroy` if its `init` succeeded. `init` and `destroy` may be NULL. */
typedef struct dflow_node {
    uint64_t magic;
    uint32_t version;
    uint32_t flags;
    int32_t (*init)(dflow_context *context, void **state);
    int32_t (*process)(dflow_context *context, void *state);
    void (*destroy)(void *state);
} dflow_node;

#ifdef __cplusplus
#define DFLOW_EXPORT extern "C" __attribute__((visibility("default")))
#else
#define DFLOW_EXPORT __attribute__((visibility("default")))
#endif

#define DFLOW_NODE(symbol, init, process, destroy, flags) \
    DFLOW_EXPORT const dflow_node symbol = {DFLOW_MAGIC, DFLOW_VERSION, flags, init, process, destroy}

/* The places of some messages in a grid. `positions` has a row and a column for each. */
typedef struct dflow_grid {
    int32_t policy, rows, columns;
    const int32_t *positions;
    size_t position_count;
} dflow_grid;

/* There is one table in a process, and it lasts for ever. */
struct dflow_api {
    uint32_t version;

    /* ---- A call ---- */

    /* The input is borrowed until `process` returns; retain it to keep it. */
    int32_t (*input)(dflow_context *, uint32_t port, dflow_msg **msg);
    /* The payload of an input, if it is a tensor of `dtype`. */
    int32_t (*read)(dflow_context *, uint32_t port, int32_t dtype, dflow_view *view);
    /* Emits a new tensor, whose `*data` must be filled before `process` returns. */
    int32_t (*output)(dflow_context *, uint32_t port, int32_t dtype, int32_t ndim,
                      const int64_t *shape, void **data);
    /* Emits the message as it is now, sharing its data. The caller keeps its reference. */
    int32_t (*emit)(dflow_context *, uint32_t port, dflow_msg *msg);
    /* Sets the text of the error that the call is about to return. Gives DFLOW_FAILED. */
    int32_t (*fail)(dflow_context *, const char *format, ...) __attribute__((format(printf, 2, 3)));
    /* `kind` is a DFLOW_PARAM_, or -1 for any. An INT will do for a FLOAT. */
    int32_t (*param)(dflow_context *, const char *name, int32_t kind, const dflow_param **param);

    /* ---- New messages. The caller owns one reference. Each has the header of the call's first
     * input, less its return code; or zeroes, if there is none or the context is NULL. `align` is
     * 0, or a power of two up to 1024; 64 at least is given. The data is not initialised. ---- */

    int32_t (*new_tensor)(dflow_context *, int32_t dtype, int32_t ndim, const int64_t *shape,
                          size_t align, dflow_msg **msg);
    int32_t (*new_raw)(dflow_context *, size_t size, size_t align, dflow_msg **msg);
    int32_t (*new_empty)(dflow_context *, dflow_msg **msg);
    /* Shares the payload of `source`. */
    int32_t (*new_shared)(dflow_context *, const dflow_msg *source, dflow_msg **msg);
    /* A tensor over `size` bytes of the caller's. Its last user calls `release(owner)`, unless that
     * is NULL, on any thread, with or without the GIL. */
    int32_t (*wrap)(dflow_context *, int32_t dtype, int32_t ndim, const int64_t *shape, void *data,
                    size_t size, void (*release)(void *owner), void *owner, dflow_msg **msg);

    /* ---- A message ---- */

    void (*retain)(dflow_msg *);
    void (*release)(dflow_msg *);
    int32_t (*view)(const dflow_msg *, dflow_view *view);
    int32_t (*get_header)(const dflow_msg *, dflow_header *header);
    int32_t (*set_header)(dflow_msg *, const dflow_header *header);
    /* Declares its bytes to be of that type. Only a tensor or an empty message can be of type 0. */
    int32_t (*set_type)(dflow_msg *, int32_t type);
    /* To a shape with as many elements. */
    int32_t (*reshape)(dflow_msg *, int32_t ndim, const int64_t *shape);
    /* Gives it a copy of its data, if that is read-only. */
    int32_t (*make_writable)(dflow_msg *);

    /* ---- For a program that embeds Python. These two need the GIL, and set a Python exception
     * when they fail. dflow_import gives the table. ---- */

    /* A new reference to a PyObject: the payload, as a Python node would get it. */
    void *(*to_python)(const dflow_msg *);
    /* The caller owns one reference. A contiguous array is not copied. */
    int32_t (*from_python)(void *object, dflow_msg **msg);

    /* ---- The log. These take the GIL. `level` is a DFLOW_LOG_, with DFLOW_LOG_RUN or not. ---- */

    int32_t (*log_enabled)(int32_t level);
    void (*log)(int32_t level, const char *text);

    /* ---- For the classes of flow_func/, which stand on this table. These take the GIL, and give
     * DFLOW_UNSUPPORTED to a node of df.native. A timeout of -1 is no limit. ---- */

    /* The caller owns one reference. Gives DFLOW_TIMEOUT, or DFLOW_CLOSING. */
    int32_t (*dequeue)(dflow_context *, uint32_t port, int32_t timeout_ms, dflow_msg **msg);
    int32_t (*queue_state)(dflow_context *, uint32_t port, int64_t *depth, int64_t *size);
    /* Runs a closure, and lends each of its outputs in turn to `take`. */
    int32_t (*invoke)(dflow_context *, const char *key, dflow_msg *const *inputs, size_t count,
                      int32_t timeout_ms, void (*take)(void *user, dflow_msg *), void *user);
    /* Emits with the labels of a grid. `positions` has a row and a column for each message. */
    int32_t (*emit_balanced)(dflow_context *, uint32_t port, dflow_msg *const *msgs, size_t count,
                             int32_t policy, int32_t rows, int32_t columns,
                             const int32_t *positions, size_t position_count);
    int32_t (*raise_exception)(dflow_context *, int32_t code, uint64_t context_id);
    /* In a call with no inputs, and once: DFLOW_OK and another function's exception. */
    int32_t (*get_exception)(dflow_context *, int32_t *code, uint64_t *context_id);
    /* Since version 2. Emits for that function of the context's instance, but as no part of a call.
     * Any number of threads may do so at once, until the node is destroyed. `grid` may be NULL.
     * It then waits for room, unless the instance is in a call. */
    int32_t (*emit_late)(const dflow_context *, uint32_t function, uint32_t port,
                         dflow_msg *const *msgs, size_t count, const dflow_grid *grid);
};

#define DFLOW_MODULE "dflow._core.native.api"
#define DFLOW_CAPSULE DFLOW_MODULE ".table"

#ifdef Py_PYTHON_H
/* The table, for code that has included Python.h first and holds the GIL. Gives NULL, and sets a
 * Python exception, if dflow is missing or is older than this header. */
static inline const dflow_api *dflow_import(void) {
    PyObject *module = PyImport_ImportModule(DFLOW_MODULE);
    if (!module) return NULL;
    Py_DECREF(module);
    const dflow_api *api = (const dflow_api *)PyCapsule_Import(DFLOW_CAPSULE, 0);
    if (!api || api->version >= DFLOW_VERSION) return api;
    PyErr_Format(PyExc_ImportError, "built for version %d of dflow.h, but dflow has version %u",
                 DFLOW_VERSION, (unsigned)api->version);
    return NULL;
}
#endif

/* ---- Shorthands for the table ---- */

#define dflow_fail(context, ...) ((context)->api->fail((context), __VA_ARGS__))

/* Returns from the calling function with the code of a call that fails. */
#define DFLOW_TRY(call)                                \
    do {                                               \
        int32_t dflow_code_ = (call);                  \
        if (dflow_code_ != DFLOW_OK) return dflow_code_; \
    } while (0)

static inline int32_t dflow_input(dflow_context *c, uint32_t port, dflow_msg **msg) {
    return c->api->input(c, port, msg);
}
static inline int32_t dflow_read(dflow_context *c, uint32_t port, int32_t dtype, dflow_view *view) {
    return c->api->read(c, port, dtype, view);
}
static inline int32_t dflow_output(dflow_context *c, uint32_t port, int32_t dtype, int32_t ndim,
                                   const int64_t *shape, void **data) {
    return c->api->output(c, port, dtype, ndim, shape, data);
}
static inline int32_t dflow_emit(dflow_context *c, uint32_t port, dflow_msg *msg) {
    return c->api->emit(c, port, msg);
}
static inline int32_t dflow_get_param(dflow_context *c, const char *name, int32_t kind,
                                      const dflow_param **param) {
    return c->api->param(c, name, kind, param);
}
static inline int32_t dflow_new_tensor(dflow_context *c, int32_t dtype, int32_t ndim,
                                       const int64_t *shape, dflow_msg **msg) {
    return c->api->new_tensor(c, dtype, ndim, shape, 0, msg);
}
static inline int32_t dflow_new_raw(dflow_context *c, size_t size, dflow_msg **msg) {
    return c->api->new_raw(c, size, 0, msg);
}
static inline int32_t dflow_new_empty(dflow_context *c, dflow_msg **msg) {
    return c->api->new_empty(c, msg);
}
static inline void dflow_retain(dflow_msg *msg) {
    if (msg) msg->api->retain(msg);
}
static inline void dflow_release(dflow_msg *msg) {
    if (msg) msg->api->release(msg);
}
static inline int32_t dflow_get_view(const dflow_msg *msg, dflow_view *view) {
    return msg ? msg->api->view(msg, view) : DFLOW_INVALID;
}
static inline int32_t dflow_get_header(const dflow_msg *msg, dflow_header *header) {
    return msg ? msg->api->get_header(msg, header) : DFLOW_INVALID;
}
static inline int32_t dflow_set_header(dflow_msg *msg, const dflow_header *header) {
    return msg ? msg->api->set_header(msg, header) : DFLOW_INVALID;
}
static inline int32_t dflow_set_type(dflow_msg *msg, int32_t type) {
    return msg ? msg->api->set_type(msg, type) : DFLOW_INVALID;
}
static inline int32_t dflow_reshape(dflow_msg *msg, int32_t ndim, const int64_t *shape) {
    return msg ? msg->api->reshape(msg, ndim, shape) : DFLOW_INVALID;
}
static inline int32_t dflow_make_writable(dflow_msg *msg) {
    return msg ? msg->api->make_writable(msg) : DFLOW_INVALID;
}

#ifdef __cplusplus
}
#endif

#endif
