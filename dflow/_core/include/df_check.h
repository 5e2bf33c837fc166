/* What a checked build adds. With -DDF_CHECKED=1 a broken expectation ends the process, naming it.
 * Otherwise the compiler removes the checks, so one generated C file serves both builds.
 */
#ifndef DF_CHECK_H
#define DF_CHECK_H

#include <stdio.h>
#include <stdlib.h>

#ifndef DF_CHECKED
#define DF_CHECKED 0
#endif

static __attribute__((noinline, cold, noreturn, unused)) void df_check_failed(const char *what) {
    fprintf(stderr, "dflow: check failed: %s\n", what);
    abort();
}

#define df_expect(condition, otherwise) \
    ((void)(DF_CHECKED && !(condition) ? df_check_failed(otherwise), 0 : 0))

/* AddressSanitizer cannot see the misuse of memory that is kept for reuse, so under it none is. */
#ifdef __SANITIZE_ADDRESS__
#define DF_RECYCLES 0
#else
#define DF_RECYCLES 1
#endif

#endif
