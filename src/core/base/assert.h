/*
 * Assertions on internal invariants. They are compiled in when FM_ASSERTIONS is defined, which the
 * test and sanitizer builds do. Input validation must use fm_fail() or fm_check_field() instead.
 */
#ifndef FM_BASE_ASSERT_H
#define FM_BASE_ASSERT_H

#include <stdbool.h>

/* Prints the condition to stderr and aborts. Safe on any thread. */
_Noreturn void fm_report_assertion_failure(const char *condition, const char *file, int line);

#ifdef FM_ASSERTIONS
#define FM_ASSERT(condition)                                                                       \
    (__builtin_expect(!(condition), 0)                                                             \
         ? fm_report_assertion_failure(#condition, __FILE__, __LINE__)                             \
         : (void)0)
#else
/* The condition is type-checked but not evaluated. */
#define FM_ASSERT(condition) ((void)(false && (condition)))
#endif

#endif
