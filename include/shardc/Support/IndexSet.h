//===- IndexSet.h - The indices of a dimension that a rank holds -*- C++ -*-==//

#ifndef SHARDC_SUPPORT_INDEXSET_H
#define SHARDC_SUPPORT_INDEXSET_H

#include "shardc/Support/Size.h"

#include "llvm/ADT/STLExtras.h"

namespace shardc {

/// `extent` indices from `start` on, of a factor that has `size`.
struct FactorRange {
  Size size;
  Size start;
  Size extent;

  bool isWhole() const { return extent == size; }
};

/// Sees an index as one digit per factor, outermost first, and holds those
/// whose every digit is in range. A rank stores them densely and in order.
///
/// For example {3, 0, 3}, {4, 2, 2} holds 2, 3, 6, 7, 10 and 11 of 12.
struct IndexSet {
  SmallVector<FactorRange, 1> factors;

  static IndexSet whole(const Size &size) { return {{{size, 0, size}}}; }

  bool isWhole() const {
    return llvm::all_of(factors, std::mem_fn(&FactorRange::isWhole));
  }
  /// How many indices the dimension has.
  Size getSize() const { return multiply(&FactorRange::size); }
  /// How many of them the set holds.
  Size getExtent() const { return multiply(&FactorRange::extent); }

private:
  Size multiply(Size FactorRange::*member) const {
    Size product = 1;
    for (const FactorRange &factor : factors)
      product *= factor.*member;
    return product;
  }
};

} // namespace shardc

#endif // SHARDC_SUPPORT_INDEXSET_H
