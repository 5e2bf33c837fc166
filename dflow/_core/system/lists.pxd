# The one linked list, for any struct with `first`, `last` and `count` whose nodes have `prev` and
# `next`. These are the macros of include/df_list.h, so it is C that checks their types.


cdef extern from "df_list.h" nogil:
    void list_append "df_list_append"(void* nodes, void* node)
    void list_prepend "df_list_prepend"(void* nodes, void* node)
    void list_insert_after "df_list_insert_after"(void* nodes, void* place, void* node)
    void list_remove "df_list_remove"(void* nodes, void* node)
    void list_clear "df_list_clear"(void* nodes)
