//===- SizeProof.h - Facts about all values of a Size -----------*- C++ -*-===//

#ifndef SHARDC_SUPPORT_SIZEPROOF_H
#define SHARDC_SUPPORT_SIZEPROOF_H

#include "shardc/Support/Size.h"

namespace shardc {

enum class Verdict { Proved, Refuted, Undecided };

/// Whether `size` is at least 0 for all values of its symbols, which must be in
/// `ranges`. The search is bounded, so it may stay undecided.
Verdict proveNonNegative(const Size &size, const SymbolRanges &ranges);

} // namespace shardc

#endif // SHARDC_SUPPORT_SIZEPROOF_H
