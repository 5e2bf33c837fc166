// The element types of tensors.
#ifndef DFLOW_FLOW_FUNC_TENSOR_DATA_TYPE_H
#define DFLOW_FLOW_FUNC_TENSOR_DATA_TYPE_H

#include "../dflow.h"

namespace FlowFunc {

enum class TensorDataType {
    DT_FLOAT = DFLOW_FLOAT32,
    DT_FLOAT16 = DFLOW_FLOAT16,
    DT_INT8 = DFLOW_INT8,
    DT_INT32 = DFLOW_INT32,
    DT_UINT8 = DFLOW_UINT8,
    DT_INT16 = DFLOW_INT16,
    DT_UINT16 = DFLOW_UINT16,
    DT_UINT32 = DFLOW_UINT32,
    DT_INT64 = DFLOW_INT64,
    DT_UINT64 = DFLOW_UINT64,
    DT_DOUBLE = DFLOW_FLOAT64,
    DT_BOOL = DFLOW_BOOL,
    DT_STRING = DFLOW_STRING,  // can be read and forwarded, but not allocated
    DT_BF16 = DFLOW_BFLOAT16,
    DT_UNDEFINED = 28,  // no tensor has it

    // Only C++ UDFs can read these.
    DT_QINT8 = 18,
    DT_QINT16 = 19,
    DT_QINT32 = 20,
    DT_QUINT8 = 21,
    DT_QUINT16 = 22,
    DT_DUAL = 25,  // five bytes: a float and an int8
    DT_INT4 = 29,  // this and the next three put several elements in a byte
    DT_UINT1 = 30,
    DT_INT2 = 31,
    DT_UINT2 = 32
};

}  // namespace FlowFunc

#endif
