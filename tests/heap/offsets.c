/* Prints an interpreter's row of the table in native/cpython.c, from that interpreter's own headers. */
#define Py_BUILD_CORE 1
#include <Python.h>
#include <stddef.h>
#if PY_MINOR_VERSION == 10
#include <frameobject.h>
#elif PY_MINOR_VERSION < 14
#include <internal/pycore_frame.h>
#else
#include <internal/pycore_interpframe_structs.h>
#endif

#if PY_MINOR_VERSION == 10
#define THREAD offsetof(PyThreadState, frame), 0
#elif PY_MINOR_VERSION < 13
#define THREAD offsetof(PyThreadState, cframe), offsetof(_PyCFrame, current_frame)
#else
#define THREAD offsetof(PyThreadState, current_frame), 0
#endif

#define IN_FRAME(field) offsetof(_PyInterpreterFrame, field)
#if PY_MINOR_VERSION == 10
#define FRAME offsetof(PyFrameObject, f_back), offsetof(PyFrameObject, f_code), offsetof(PyFrameObject, f_lasti), \
    offsetof(PyFrameObject, f_state)
#elif PY_MINOR_VERSION < 13
#define FRAME IN_FRAME(previous), IN_FRAME(f_code), IN_FRAME(prev_instr), IN_FRAME(owner)
#else
#define FRAME IN_FRAME(previous), IN_FRAME(f_executable), IN_FRAME(instr_ptr), IN_FRAME(owner)
#endif

#if PY_MINOR_VERSION < 12
#define SHIM 0
#elif PY_MINOR_VERSION < 14
#define SHIM FRAME_OWNED_BY_CSTACK
#else
#define SHIM FRAME_OWNED_BY_INTERPRETER
#endif

#define IN_CODE(field) offsetof(PyCodeObject, field)
#if PY_MINOR_VERSION == 10
#define CODE_SIZE sizeof(PyCodeObject)
#else
#define CODE_SIZE IN_CODE(co_code_adaptive)
#endif

int main(void) {
    size_t row[] = {PY_MINOR_VERSION, THREAD, FRAME, SHIM, IN_CODE(co_filename), IN_CODE(co_name),
                    IN_CODE(co_firstlineno), IN_CODE(co_linetable), CODE_SIZE, sizeof(PyASCIIObject),
                    sizeof(PyCompactUnicodeObject)};
    for (size_t i = 0; i < sizeof row / sizeof *row; i++) printf("%s%zu", i ? ", " : "{", row[i]);
    puts("}");
}
