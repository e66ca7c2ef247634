//===- Explain.h - Tells what the compiler has done -------------*- C++ -*-===//

#ifndef SHARDC_EXPLAIN_EXPLAIN_H
#define SHARDC_EXPLAIN_EXPLAIN_H

#include <string>

namespace shardc::runtime {
class Program;
} // namespace shardc::runtime

namespace shardc::explain {

enum class Style {
  Text,
  /// One page that has no scripts and loads nothing.
  Html,
};

/// Describes the collectives, the tensors and the memory of the entry point
/// `entry`, or if that is null of each, at the symbols' upper bounds.
std::string explain(const runtime::Program &program, const char *entry,
                    Style style);

} // namespace shardc::explain

#endif // SHARDC_EXPLAIN_EXPLAIN_H
