//===- Markup.h - HTML in which text stays text -----------------*- C++ -*-===//

#ifndef SHARDC_LIB_EXPLAIN_MARKUP_H
#define SHARDC_LIB_EXPLAIN_MARKUP_H

#include <cstdio>
#include <string>
#include <string_view>
#include <type_traits>

namespace shardc::explain {

/// Only string literals and other markup go in as they are.
class Markup {
public:
  template <size_t Size>
  Markup &operator<<(const char (&literal)[Size]) {
    html += literal;
    return *this;
  }

  Markup &operator<<(const Markup &other) {
    html += other.html;
    return *this;
  }

  Markup &operator<<(std::string_view text) {
    for (char next : text) {
      if (std::string_view("&<>\"'").find(next) == std::string_view::npos)
        html += next;
      else
        html += "&#" + std::to_string(next) + ";";
    }
    return *this;
  }

  template <typename Number>
    requires std::is_arithmetic_v<Number>
  Markup &operator<<(Number number) {
    char digits[32];
    std::snprintf(digits, sizeof(digits), "%.7g", double(number));
    html += digits;
    return *this;
  }

  const std::string &str() const { return html; }

private:
  std::string html;
};

} // namespace shardc::explain

#endif // SHARDC_LIB_EXPLAIN_MARKUP_H
