/* A C application that embeds dflow.
 *
 * A camera thread fills frames from a fixed set of buffers and feeds them without a copy. dflow
 * says when each buffer is free again, and the main thread reads the results.
 *
 *     make PYTHON=python3 run
 */
#include <Python.h>
#include <dflow.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { HEIGHT = 120, WIDTH = 160, CHANNELS = 3, BUFFERS = 4, FRAMES = 100 };

static const char PIPELINE[] =
    "import dflow as df\n"
    "frames = df.FlowData()\n"
    "planes = df.ops.normalize_image(frames, mean=128, std=64)\n"
    "levels = df.pyflow(lambda planes: planes.mean(axis=(1, 2)))(planes)\n"
    "graph = df.FlowGraph([levels])\n"
    "graph.start()\n"
    "def feed(frame):\n"
    "    if code := graph.feed({frames: frame}, copy=False):\n"
    "        raise RuntimeError(f'feed gave {code}')\n"
    "def fetch():\n"
    "    results, code = graph.fetch()\n"
    "    if code:\n"
    "        raise RuntimeError(f'fetch gave {code}')\n"
    "    return results[0]\n"
    "def close():\n"
    "    graph.close(drain=False)\n";

typedef struct {
    uint8_t pixels[HEIGHT][WIDTH][CHANNELS];
    sem_t is_free;
} buffer;

static buffer buffers[BUFFERS];
static _Atomic int returned;
static const dflow_api *dflow;
static PyObject *pipeline; /* the module in which PIPELINE has run */

/* ---- Python. Each of these takes the GIL, and prints the exception if it fails. ---- */

static bool finish_call(PyGILState_STATE gil, PyObject *result) {
    bool succeeded = !PyErr_Occurred();
    if (!succeeded) PyErr_Print();
    Py_XDECREF(result);
    PyGILState_Release(gil);
    return succeeded;
}

static bool build_graph(void) {
    PyGILState_STATE gil = PyGILState_Ensure();
    pipeline = PyImport_AddModule("__main__");
    PyObject *names = PyModule_GetDict(pipeline);
    PyObject *result = PyRun_String(PIPELINE, Py_file_input, names, names);
    if (result) dflow = dflow_import();
    return finish_call(gil, result);
}

static bool feed(const dflow_msg *frame) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *array = dflow->to_python(frame); /* an ndarray over the same memory */
    return finish_call(gil, array ? PyObject_CallMethod(pipeline, "feed", "N", array) : NULL);
}

/* Waits for the next result, with the GIL let go meanwhile. The caller releases it. */
static bool fetch(dflow_msg **result) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *array = PyObject_CallMethod(pipeline, "fetch", NULL);
    if (array) dflow->from_python(array, result);
    return finish_call(gil, array);
}

/* Ends a feed or fetch that another thread is waiting in, and lets go of every frame. */
static bool close_graph(void) {
    PyGILState_STATE gil = PyGILState_Ensure();
    return finish_call(gil, PyObject_CallMethod(pipeline, "close", NULL));
}

/* ---- The camera ---- */

/* dflow calls this once for each frame, on any thread. It must not block or call Python. */
static void give_back(void *owner) {
    returned++;
    sem_post(&((buffer *)owner)->is_free);
}

static bool capture(int number) {
    static const int64_t shape[] = {HEIGHT, WIDTH, CHANNELS};
    buffer *next = &buffers[number % BUFFERS];
    dflow_msg *frame;
    while (sem_wait(&next->is_free) != 0) continue; /* never wait for dflow with the GIL */
    memset(next->pixels, number, sizeof next->pixels);
    if (dflow->wrap(NULL, DFLOW_UINT8, 3, shape, next->pixels, sizeof next->pixels, give_back, next,
                    &frame) != DFLOW_OK)
        return false;
    bool fed = feed(frame);
    dflow_release(frame);
    return fed;
}

static void *run_camera(void *unused) {
    int number = 0;
    while (number < FRAMES && capture(number)) number++;
    if (number < FRAMES) close_graph();
    return unused;
}

/* ---- The application ---- */

static bool show_result(int number) {
    dflow_msg *result;
    dflow_view levels;
    if (!fetch(&result)) return false;
    dflow_get_view(result, &levels);
    bool is_right = levels.dtype == DFLOW_FLOAT32 && levels.count == CHANNELS;
    if (is_right) printf("frame %d: red level %.6f\n", number, ((const float *)levels.data)[0]);
    dflow_release(result);
    return is_right;
}

static bool run(void) {
    pthread_t camera;
    int number = 0;
    for (int i = 0; i < BUFFERS; i++) sem_init(&buffers[i].is_free, 0, 1);
    if (!build_graph() || pthread_create(&camera, NULL, run_camera, NULL) != 0) return false;
    while (number < FRAMES && show_result(number)) number++;
    bool closed = close_graph();
    pthread_join(camera, NULL);
    return closed && number == FRAMES;
}

/* Naming the interpreter gives its packages, those of a virtual environment too. */
static void start_python(void) {
    PyConfig config;
    PyConfig_InitPythonConfig(&config);
    config.install_signal_handlers = 0;
    PyStatus status = PyConfig_SetBytesString(&config, &config.program_name, PYTHON_EXECUTABLE);
    if (!PyStatus_Exception(status)) status = Py_InitializeFromConfig(&config);
    PyConfig_Clear(&config);
    if (PyStatus_Exception(status)) Py_ExitStatusException(status);
}

int main(void) {
    start_python();
    PyThreadState *main_thread = PyEval_SaveThread();
    bool succeeded = run();
    PyEval_RestoreThread(main_thread);
    printf("%d of %d frames were given back\n", returned, FRAMES);
    return Py_FinalizeEx() == 0 && succeeded ? 0 : 1;
}
