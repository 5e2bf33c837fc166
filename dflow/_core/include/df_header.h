/* What a message says about itself. Plain data: copy it by assignment; all zeroes is the default. */
#ifndef DF_HEADER_H
#define DF_HEADER_H

#include <stdint.h>

#define DF_MAX_USER_DATA 64
#define DF_FLAG_EOS 1
#define DF_FLAG_SEG 2

typedef struct {
    uint64_t transaction_id;
    uint64_t start_time;
    uint64_t end_time;
    uint32_t flow_flags;
    uint32_t route_label;
    uint32_t data_label;
    int32_t ret_code;
    uint8_t user_data_size; /* the highest end written; the bytes after it are zero */
    uint8_t user_data[DF_MAX_USER_DATA];
} df_header;

#endif
