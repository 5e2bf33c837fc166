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

/* AddressSanitizer cannot see the misuse of memory that is kept for reuse. So under it records are
 * not kept, and the parts of pooled blocks that have no user are marked as forbidden. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define DF_RECYCLES 0
#define df_forbid(data, size) __asan_poison_memory_region(data, size)
#define df_permit(data, size) __asan_unpoison_memory_region(data, size)
#else
#define DF_RECYCLES 1
#define df_forbid(data, size) ((void)0)
#define df_permit(data, size) ((void)0)
#endif

#endif
