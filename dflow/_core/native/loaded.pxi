# One instance of a native node, and its functions as Python calls them.

cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int32_t, uint32_t, uintptr_t
from libc.stdlib cimport free
from libc.string cimport memcmp

from dflow._core.data cimport (
    DF_MSG_RAW, FlowMsg, Msg, api_table, df_header, drop_deferred, message_from_native,
    native_from_message, native_from_value, release_msg, value_from_native,
)
from dflow._core.engine cimport Job, this_thread
from dflow._core.system cimport df_mutex_lock, df_mutex_unlock, zeroed
from dflow_node cimport (
    DFLOW_EMITS_MANY, DFLOW_FAILED, DFLOW_MAGIC, DFLOW_OK, DFLOW_VERSION, dflow_node,
)

import os

from dflow._core.engine.outcomes import SKIP
from dflow.errors import GraphClosed, GraphError


cdef extern from *:
    """
    #define df_header_bytes (offsetof(df_header, user_data) + DF_MAX_USER_DATA)
    """
    const size_t HEADER_BYTES "df_header_bytes"  # without the padding at its end


def node_problem(uintptr_t address):
    """Why the symbol at `address` cannot be loaded, or None."""
    cdef const dflow_node* node = <const dflow_node*>address
    if address % sizeof(void*) or node.magic != DFLOW_MAGIC:  # a function may be at any address
        return "is not a node; give the name that DFLOW_NODE defines"
    if not 1 <= node.version <= DFLOW_VERSION:
        return (
            f"was built for version {node.version} of dflow.h, but this dflow has version "
            f"{DFLOW_VERSION}; rebuild it with the header in dflow.get_include()"
        )
    if node.flags & ~<uint32_t>DFLOW_EMITS_MANY:
        return f"has flags {node.flags:#x}; give 0 or DFLOW_EMITS_MANY"
    return "has no process function" if node.process == NULL else None


def emits_many(uintptr_t address):
    return bool((<const dflow_node*>address).flags & DFLOW_EMITS_MANY)


@cython.final
@cython.no_gc_clear
cdef class NativeInstance:
    """Runs the `init` of the node at `address`, and raises GraphError if that fails.

    Each of `functions` is (name, number of inputs, output ports, whether it reads queues). A UDF
    has `services`, one for each function: its line to the graph.
    """

    def __cinit__(
        self, uintptr_t address, *, name, params, ports, identity, functions, work_path="",
        services=None,
    ):
        cdef Context* call
        cdef int i, position
        cdef int32_t code = DFLOW_OK
        self.node = <const dflow_node*>address
        self.params = Params(params)
        functions = tuple(functions)
        names = tuple([encoded(function[0]) for function in functions])
        label, path = encoded(name), os.fsencode(work_path)
        self.kept = functions, names, label, path, services and tuple(services)
        self.names = <const char**>zeroed(len(names) * sizeof(char*))
        self.calls = <Context*>zeroed(len(names) * sizeof(Context))
        self.count = len(names)
        for i, (_, inputs, outputs, streams) in enumerate(functions):
            self.names[i] = names[i]
            call = &self.calls[i]
            call.context.api = api_table()
            call.context.name, call.context.work_path = label, path
            call.context.function_names = self.names
            call.context.function_count, call.context.function = self.count, i
            call.context.inputs, call.context.outputs = ports
            call.context.streams = bool(streams)
            call.context.device_id = identity[0]
            call.context.instance_id, call.context.instance_count = identity[1:]
            call.process = self.node.process
            call.emits_many = self.node.flags & DFLOW_EMITS_MANY or services is not None
            call.params = &self.params.root
            call.services = NULL if services is None else <PyObject*>self.kept[4][i]
            call.outputs = len(outputs)
            make_arrays(call, inputs)
            for position in range(<int>call.context.outputs):
                call.positions[position] = outputs.index(position) if position in outputs else -1
        if self.node.init != NULL:
            with nogil:
                code = self.node.init(&self.calls[0].context, &self.state)
        self.is_open = self.users = code == DFLOW_OK
        if code != DFLOW_OK or self.calls[0].failed:
            error = error_of(&self.calls[0], code or DFLOW_FAILED)
            self.close()
            raise GraphError(f"its init failed: {error.message}")
        for i in range(self.count):
            self.calls[i].state = self.state

    def __dealloc__(self):
        if self.users and self.node.destroy != NULL:
            with nogil:
                self.node.destroy(self.state)
        for i in range(self.count):
            free_arrays(&self.calls[i])
            free(self.calls[i].error)
        free(self.calls)
        free(self.names)

    @property
    def functions(self):
        return [NativeFunction(self, index) for index in range(self.count)]

    def close(self):
        """Destroy the node, at once or when the calls in progress have ended."""
        df_mutex_lock(&self.lock)
        cdef bint was_open = self.is_open
        self.is_open = False
        df_mutex_unlock(&self.lock)
        if was_open:
            self.leave()

    cdef int enter(self) except -1:
        df_mutex_lock(&self.lock)
        cdef bint is_open = self.is_open
        self.users += is_open
        df_mutex_unlock(&self.lock)
        if not is_open:
            raise GraphClosed("the node has been destroyed")
        return 0

    cdef void leave(self) noexcept:
        df_mutex_lock(&self.lock)
        self.users -= 1
        cdef bint is_last = self.users == 0
        df_mutex_unlock(&self.lock)
        if is_last:
            if self.node.destroy != NULL:
                with nogil:
                    self.node.destroy(self.state)
            self.params = None
            drop_deferred()


cdef void make_arrays(Context* call, size_t inputs) noexcept:
    call.sent, call.capacity = &call.first_sent, 1
    call.inputs, call.rows, call.positions = &call.only_input, &call.only_row, &call.only_position
    if inputs > 1 or call.outputs > 1 or call.context.outputs > 1:
        call.inputs = <Msg**>zeroed(inputs * sizeof(Msg*))
        call.rows = <int*>zeroed((call.outputs + 1) * sizeof(int))
        call.positions = <int*>zeroed(call.context.outputs * sizeof(int))


cdef void free_arrays(Context* call) noexcept:
    if call.sent != &call.first_sent:
        free(call.sent)
    if call.inputs != &call.only_input:
        free(call.inputs)
        free(call.rows)
        free(call.positions)


cdef bytes encoded(str text):
    return text.encode("utf-8", "replace")


@cython.final
cdef class NativeFunction:
    """Takes and gives values, as a Python node does, and lets go of the GIL while C runs.

    With `gives_headers`, a result whose header or type C has changed is a FlowMsg. The caller
    makes one call at a time.
    """

    def __cinit__(self, NativeInstance instance not None, int index, bint gives_headers=True):
        self.instance = instance
        self.call = &instance.calls[range(instance.count)[index]]
        self.inputs = instance.kept[0][index][1]
        self.gives_headers = gives_headers

    def __call__(self, *values):
        """One value for each output, SKIP for none; an iterator over such rows if it emits many."""
        cdef Job* job = this_thread().job
        cdef int i, count = 0
        cdef int32_t code
        self.begin(len(values))
        try:
            for value in values:
                self.call.inputs[count] = native_from_value(value)
                if type(value) is not FlowMsg and job != NULL and job.header != NULL:
                    self.call.inputs[count].header = job.header[0]
                count += 1
            with nogil:
                code = run_call(self.call, count)
            count = 0
            error = None if code == DFLOW_OK else error_of(self.call, code)
            if error is not None and not self.call.emits_many:
                raise error
            rows = self.results()
            return then_raise(rows, error) if self.call.emits_many else rows[0]
        finally:
            for i in range(count):
                release_msg(self.call.inputs[i])
            self.end()

    def call_udf(self, list messages not None):
        """Gives the return code and its text. What it emits goes to its services at once."""
        cdef int i, count = 0
        cdef int32_t code
        self.begin(len(messages) or self.inputs)
        try:
            for message in messages:
                self.call.inputs[count] = native_from_message(<FlowMsg?>message)
                count += 1
            self.call.job = this_thread().job
            with nogil:
                code = run_call(self.call, self.inputs if self.call.context.streams else count)
            count = 0
            return code, "" if code == DFLOW_OK else error_of(self.call, code).message
        finally:
            for i in range(count):
                release_msg(self.call.inputs[i])
            self.end()

    cdef int begin(self, Py_ssize_t count) except -1:
        if count != self.inputs:
            raise TypeError(f"the node takes {self.inputs} input(s), but was given {count}")
        return self.instance.enter()

    cdef void end(self) noexcept:
        drop_sent(self.call)
        self.instance.leave()
        drop_deferred()

    cdef list results(self):
        cdef Context* call = self.call
        cdef Job* job = this_thread().job
        cdef const df_header* header = NULL if job == NULL else job.header
        cdef Msg* msg
        cdef int i, count = not call.emits_many
        for i in range(call.outputs):
            count = max(count, call.rows[i])
        cdef list rows = [[SKIP] * call.outputs for _ in range(count)]
        for i in range(call.count):
            msg = call.sent[i].msg
            is_plain = not self.gives_headers or (
                msg.type <= DF_MSG_RAW
                and (header == NULL or memcmp(header, &msg.header, HEADER_BYTES) == 0)
            )
            rows[call.sent[i].row][call.sent[i].port] = (
                value_from_native(msg) if is_plain else message_from_native(msg)
            )
        return [row[0] if call.outputs == 1 else tuple(row) for row in rows]


def then_raise(rows, error):
    yield from rows
    if error is not None:
        raise error
