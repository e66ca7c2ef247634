//===- Nesting.h - Guards parsers against deep brackets ---------*- C++ -*-===//

#ifndef SHARDC_SUPPORT_NESTING_H
#define SHARDC_SUPPORT_NESTING_H

#include <optional>
#include <string_view>

namespace shardc {

/// The offset of the first bracket in JSON or MLIR `text` that is nested more
/// than `limit` deep, outside strings and comments.
inline std::optional<size_t> findDeepNesting(std::string_view text,
                                             size_t limit) {
  size_t depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    char next = text[at];
    if (next == '"') {
      for (++at; at < text.size() && text[at] != '"'; ++at)
        at += text[at] == '\\';
    } else if (text.substr(at, 2) == "//") {
      at = std::min(text.find('\n', at), text.size());
    } else if (text.substr(at, 2) == "->") {
      ++at;
    } else if (next == '(' || next == '[' || next == '{' || next == '<') {
      if (++depth > limit)
        return at;
    } else if (next == ')' || next == ']' || next == '}' || next == '>') {
      depth -= depth > 0;
    }
  }
  return std::nullopt;
}

} // namespace shardc

#endif // SHARDC_SUPPORT_NESTING_H
