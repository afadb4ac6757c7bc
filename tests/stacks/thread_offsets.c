/* Prints an interpreter's row of the table in stacks/interpreter.py, from that interpreter's own headers. */
#define Py_BUILD_CORE 1
#include <Python.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#include <stddef.h>

#define IN_THREAD(field) offsetof(PyThreadState, field)
#define IN_TABLE(field) offsetof(_PyRuntimeState, debug_offsets.field)

int main(void) {
    size_t row[] = {
#if PY_MINOR_VERSION == 10
        offsetof(_PyRuntimeState, interpreters.head), offsetof(PyInterpreterState, next),
        offsetof(PyInterpreterState, tstate_head), IN_THREAD(next), IN_THREAD(thread_id), 0,
#elif PY_MINOR_VERSION < 13
        offsetof(_PyRuntimeState, interpreters.head), offsetof(PyInterpreterState, next),
        offsetof(PyInterpreterState, threads.head), IN_THREAD(next), IN_THREAD(thread_id), IN_THREAD(native_thread_id),
#else
        IN_TABLE(runtime_state.interpreters_head), IN_TABLE(interpreter_state.next),
        IN_TABLE(interpreter_state.threads_head), IN_TABLE(thread_state.next), IN_TABLE(thread_state.thread_id),
        IN_TABLE(thread_state.native_thread_id),
#endif
    };
    printf("%d: _Offsets", PY_MINOR_VERSION);
    for (size_t i = 0; i < sizeof row / sizeof *row; i++) printf("%s%zu", i ? ", " : "(", row[i]);
    puts(")");
}
