/* The one linked list. It allocates nothing: a list is any struct with `first`, `last` and `count`,
 * and a node is any struct with `prev` and `next`. All zeroes is an empty list.
 *
 * No node points back at its list, so a list may be moved by copying it. These are macros so that
 * each list keeps the type of its nodes; every argument is evaluated once.
 */
#ifndef DF_LIST_H
#define DF_LIST_H

#include <stddef.h>

#include "df_check.h"

#define DF_LINK_BETWEEN(list, node, earlier, later)                 \
    do {                                                            \
        __typeof__(node) df_node = (node);                          \
        __typeof__(node) df_prev = (earlier), df_next = (later);    \
        df_node->prev = df_prev;                                    \
        df_node->next = df_next;                                    \
        if (df_prev) df_prev->next = df_node;                       \
        else (list)->first = df_node;                               \
        if (df_next) df_next->prev = df_node;                       \
        else (list)->last = df_node;                                \
        (list)->count++;                                            \
    } while (0)

#define df_list_append(list, node)                           \
    do {                                                     \
        __typeof__(list) df_list = (list);                   \
        DF_LINK_BETWEEN(df_list, node, df_list->last, NULL); \
    } while (0)

#define df_list_prepend(list, node)                           \
    do {                                                      \
        __typeof__(list) df_list = (list);                    \
        DF_LINK_BETWEEN(df_list, node, NULL, df_list->first); \
    } while (0)

/* With a NULL `place`, the node becomes the first. */
#define df_list_insert_after(list, place, node)                                              \
    do {                                                                                     \
        __typeof__(list) df_list = (list);                                                   \
        __typeof__(node) df_place = (place);                                                 \
        DF_LINK_BETWEEN(df_list, node, df_place, df_place ? df_place->next : df_list->first); \
    } while (0)

#define df_list_remove(list, node)                                                   \
    do {                                                                             \
        __typeof__(list) df_list = (list);                                           \
        __typeof__(node) df_node = (node);                                           \
        __typeof__(node) df_prev = df_node->prev, df_next = df_node->next;           \
        df_expect((df_prev ? df_prev->next : df_list->first) == df_node &&           \
                      (df_next ? df_next->prev : df_list->last) == df_node,          \
                  "a record is taken from a list that it is not in");                \
        if (df_prev) df_prev->next = df_next;                                        \
        else df_list->first = df_next;                                               \
        if (df_next) df_next->prev = df_prev;                                        \
        else df_list->last = df_prev;                                                \
        df_node->next = NULL;                                                        \
        df_list->count--;                                                            \
    } while (0)

/* Forgets the nodes, which stay linked to each other. */
#define df_list_clear(list)                    \
    do {                                       \
        __typeof__(list) df_list = (list);     \
        df_list->first = df_list->last = NULL; \
        df_list->count = 0;                    \
    } while (0)

#endif
