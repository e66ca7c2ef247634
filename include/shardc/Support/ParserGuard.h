//===- ParserGuard.h - Ends a failed parse in an error ----------*- C++ -*-===//

#ifndef SHARDC_SUPPORT_PARSERGUARD_H
#define SHARDC_SUPPORT_PARSERGUARD_H

#include <csignal>

namespace shardc {

/// Some upstream parsers report a syntax error and then follow a null pointer,
/// as linalg.reduce does after `dimensions = [0x]`. While this lives, that ends
/// the process with status 1, as any other syntax error does.
class ParserGuard {
public:
  ParserGuard();
  ~ParserGuard();
  ParserGuard(const ParserGuard &) = delete;
  ParserGuard &operator=(const ParserGuard &) = delete;

private:
  struct sigaction previous{};
};

} // namespace shardc

#endif // SHARDC_SUPPORT_PARSERGUARD_H
