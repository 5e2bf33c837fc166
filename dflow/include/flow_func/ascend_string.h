// The type of an init param that is text.
#ifndef DFLOW_FLOW_FUNC_ASCEND_STRING_H
#define DFLOW_FLOW_FUNC_ASCEND_STRING_H

#include <cstddef>
#include <string>

namespace FlowFunc {

class AscendString {
public:
    AscendString() = default;
    AscendString(const char *text) : text_(text ? text : "") {}
    AscendString(const char *text, size_t length) : text_(text ? text : "", text ? length : 0) {}

    const char *GetString() const { return text_.c_str(); }
    size_t GetLength() const { return text_.size(); }

    friend bool operator==(const AscendString &a, const AscendString &b) { return a.text_ == b.text_; }
    friend bool operator!=(const AscendString &a, const AscendString &b) { return a.text_ != b.text_; }
    friend bool operator<(const AscendString &a, const AscendString &b) { return a.text_ < b.text_; }
    friend bool operator>(const AscendString &a, const AscendString &b) { return a.text_ > b.text_; }
    friend bool operator<=(const AscendString &a, const AscendString &b) { return a.text_ <= b.text_; }
    friend bool operator>=(const AscendString &a, const AscendString &b) { return a.text_ >= b.text_; }

private:
    std::string text_;
};

}  // namespace FlowFunc

#endif
