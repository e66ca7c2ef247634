//===- EscapeControls.h - Users' text on a terminal -------------*- C++ -*-===//

#ifndef SHARDC_SUPPORT_ESCAPECONTROLS_H
#define SHARDC_SUPPORT_ESCAPECONTROLS_H

#include <string>
#include <string_view>

namespace shardc {

/// A name must not move the cursor, or begin a line of its own.
inline std::string escapeControls(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string escaped;
  for (unsigned char next : text) {
    if (next >= ' ' && next != 0x7f)
      escaped += next;
    else
      escaped += {'\\', 'x', kDigits[next / 16], kDigits[next % 16]};
  }
  return escaped;
}

} // namespace shardc

#endif // SHARDC_SUPPORT_ESCAPECONTROLS_H
