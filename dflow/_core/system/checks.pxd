# What a checked build adds. include/df_check.h has the rules.


cdef extern from "df_check.h" nogil:
    const bint CHECKED "DF_CHECKED"
    void expect "df_expect"(bint condition, const char* otherwise)
