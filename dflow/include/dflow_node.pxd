# dflow.h for Cython. Put dflow.get_include() on the include paths of Cython and of the C compiler.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t


cdef extern from "dflow.h" nogil:
    const uint64_t DFLOW_MAGIC
    const char* DFLOW_CAPSULE

    enum:
        DFLOW_VERSION, DFLOW_MAX_RANK, DFLOW_MAX_USER_DATA, DFLOW_EMITS_MANY
        DFLOW_OK, DFLOW_INVALID, DFLOW_NO_PARAM, DFLOW_WRONG_TYPE, DFLOW_FAILED, DFLOW_TIMEOUT
        DFLOW_UNSUPPORTED, DFLOW_CLOSING, DFLOW_NO_MEMORY
        DFLOW_NO_DTYPE, DFLOW_FLOAT32, DFLOW_FLOAT16, DFLOW_INT8, DFLOW_INT32, DFLOW_UINT8
        DFLOW_INT16, DFLOW_UINT16, DFLOW_UINT32, DFLOW_INT64, DFLOW_UINT64, DFLOW_FLOAT64
        DFLOW_BOOL, DFLOW_STRING, DFLOW_BFLOAT16
        DFLOW_MSG_TENSOR, DFLOW_MSG_RAW, DFLOW_MSG_PICKLED
        DFLOW_FLAG_EOS, DFLOW_FLAG_SEG
        DFLOW_LOG_DEBUG, DFLOW_LOG_INFO, DFLOW_LOG_WARN, DFLOW_LOG_ERROR, DFLOW_LOG_RUN
        DFLOW_PARAM_BOOL, DFLOW_PARAM_INT, DFLOW_PARAM_FLOAT, DFLOW_PARAM_STRING
        DFLOW_PARAM_DTYPE, DFLOW_PARAM_LIST, DFLOW_PARAM_DATA

    cdef struct dflow_api

    ctypedef struct dflow_msg:
        const dflow_api* api

    ctypedef struct dflow_header:
        uint64_t transaction_id, start_time, end_time
        uint32_t flow_flags, route_label, data_label
        int32_t ret_code
        uint8_t user_data_size
        uint8_t user_data[64]

    ctypedef struct dflow_view:
        void* data
        size_t size, count
        const int64_t* shape
        int32_t ndim, dtype, type, writable

    ctypedef struct dflow_param:
        int32_t kind
        int64_t integer
        double real
        const char* text
        const dflow_param* items
        size_t count
        const dflow_msg* data

    ctypedef struct dflow_context:
        const dflow_api* api
        const char* name
        const char* work_path
        const char* const* function_names
        uint32_t function_count, function, inputs, outputs, input_count, streams
        int32_t device_id, instance_id, instance_count

    ctypedef struct dflow_node:
        uint64_t magic
        uint32_t version, flags
        int32_t (*init)(dflow_context* context, void** state) noexcept nogil
        int32_t (*process)(dflow_context* context, void* state) noexcept nogil
        void (*destroy)(void* state) noexcept nogil

    ctypedef struct dflow_grid:
        int32_t policy, rows, columns
        const int32_t* positions
        size_t position_count

    cdef struct dflow_api:
        uint32_t version

        int32_t (*input)(dflow_context*, uint32_t port, dflow_msg** msg) noexcept nogil
        int32_t (*read)(dflow_context*, uint32_t port, int32_t dtype, dflow_view*) noexcept nogil
        int32_t (*output)(
            dflow_context*, uint32_t port, int32_t dtype, int32_t ndim, const int64_t* shape,
            void** data,
        ) noexcept nogil
        int32_t (*emit)(dflow_context*, uint32_t port, dflow_msg* msg) noexcept nogil
        int32_t (*fail)(dflow_context*, const char* format, ...) noexcept nogil
        int32_t (*param)(
            dflow_context*, const char* name, int32_t kind, const dflow_param** param
        ) noexcept nogil

        int32_t (*new_tensor)(
            dflow_context*, int32_t dtype, int32_t ndim, const int64_t* shape, size_t align,
            dflow_msg** msg,
        ) noexcept nogil
        int32_t (*new_raw)(dflow_context*, size_t size, size_t align, dflow_msg**) noexcept nogil
        int32_t (*new_empty)(dflow_context*, dflow_msg** msg) noexcept nogil
        int32_t (*new_shared)(dflow_context*, const dflow_msg* source, dflow_msg**) noexcept nogil
        int32_t (*wrap)(
            dflow_context*, int32_t dtype, int32_t ndim, const int64_t* shape, void* data,
            size_t size, void (*release)(void*) noexcept nogil, void* owner, dflow_msg** msg,
        ) noexcept nogil

        void (*retain)(dflow_msg*) noexcept nogil
        void (*release)(dflow_msg*) noexcept nogil
        int32_t (*view)(const dflow_msg*, dflow_view* view) noexcept nogil
        int32_t (*get_header)(const dflow_msg*, dflow_header* header) noexcept nogil
        int32_t (*set_header)(dflow_msg*, const dflow_header* header) noexcept nogil
        int32_t (*set_type)(dflow_msg*, int32_t type) noexcept nogil
        int32_t (*reshape)(dflow_msg*, int32_t ndim, const int64_t* shape) noexcept nogil
        int32_t (*make_writable)(dflow_msg*) noexcept nogil

        void* (*to_python)(const dflow_msg*) except NULL
        int32_t (*from_python)(void* value, dflow_msg** msg) except 564000

        int32_t (*log_enabled)(int32_t level) noexcept nogil
        void (*log)(int32_t level, const char* text) noexcept nogil

        int32_t (*dequeue)(
            dflow_context*, uint32_t port, int32_t timeout_ms, dflow_msg** msg
        ) noexcept nogil
        int32_t (*queue_state)(
            dflow_context*, uint32_t port, int64_t* depth, int64_t* size
        ) noexcept nogil
        int32_t (*invoke)(
            dflow_context*, const char* key, dflow_msg* const* inputs, size_t count,
            int32_t timeout_ms, void (*take)(void*, dflow_msg*) noexcept nogil, void* user,
        ) noexcept nogil
        int32_t (*emit_balanced)(
            dflow_context*, uint32_t port, dflow_msg* const* msgs, size_t count, int32_t policy,
            int32_t rows, int32_t columns, const int32_t* positions, size_t position_count,
        ) noexcept nogil
        int32_t (*raise_exception)(dflow_context*, int32_t code, uint64_t context_id) noexcept nogil
        int32_t (*get_exception)(dflow_context*, int32_t* code, uint64_t* context_id) noexcept nogil
        int32_t (*emit_late)(
            const dflow_context*, uint32_t function, uint32_t port, dflow_msg* const* msgs,
            size_t count, const dflow_grid* grid,
        ) noexcept nogil

    int32_t dflow_fail(dflow_context*, const char* format, ...)
    int32_t dflow_input(dflow_context*, uint32_t port, dflow_msg** msg)
    int32_t dflow_read(dflow_context*, uint32_t port, int32_t dtype, dflow_view* view)
    int32_t dflow_output(
        dflow_context*, uint32_t port, int32_t dtype, int32_t ndim, const int64_t* shape,
        void** data,
    )
    int32_t dflow_emit(dflow_context*, uint32_t port, dflow_msg* msg)
    int32_t dflow_get_param(dflow_context*, const char* name, int32_t kind, const dflow_param**)
    int32_t dflow_new_tensor(
        dflow_context*, int32_t dtype, int32_t ndim, const int64_t* shape, dflow_msg** msg
    )
    int32_t dflow_new_raw(dflow_context*, size_t size, dflow_msg** msg)
    int32_t dflow_new_empty(dflow_context*, dflow_msg** msg)
    void dflow_retain(dflow_msg*)
    void dflow_release(dflow_msg*)
    int32_t dflow_get_view(const dflow_msg*, dflow_view* view)
    int32_t dflow_get_header(const dflow_msg*, dflow_header* header)
    int32_t dflow_set_header(dflow_msg*, const dflow_header* header)
    int32_t dflow_set_type(dflow_msg*, int32_t type)
    int32_t dflow_reshape(dflow_msg*, int32_t ndim, const int64_t* shape)
    int32_t dflow_make_writable(dflow_msg*)


cdef extern from "dflow.h":
    const dflow_api* dflow_import() except NULL
