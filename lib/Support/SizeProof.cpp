//===- SizeProof.cpp - Facts about all values of a Size -------------------===//
//
// Interval arithmetic forgets that the two `n` in `n - floordiv(n, 2)` are one
// number. So we replace such calls by polynomials that bound them, and where
// that is not enough, bisect the symbols' ranges.
//
//===----------------------------------------------------------------------===//

#include "shardc/Support/SizeProof.h"

using namespace shardc;

static constexpr unsigned kMaxBisections = 4096;
static constexpr unsigned kMaxReplacements = 4;

/// Counts each symbol from its minimum, which cancels terms such as those of
/// `a * b - b` and turns a symbol that has only one value into that.
static int64_t getLowerBound(const Size &size, const SymbolRanges &ranges) {
  SymbolRanges shifted;
  Size rebased = size.substitute([&](StringRef name) {
    Interval range = ranges.lookup(name);
    shifted[name] = {0, range.max - range.min};
    return range.min == range.max ? range.min : Size::symbol(name) + range.min;
  });
  return rebased.getBounds(shifted).min;
}

static bool holdsByBounds(const Size &size, const SymbolRanges &ranges,
                          unsigned depth = 0) {
  if (getLowerBound(size, ranges) >= 0)
    return true;
  if (depth == kMaxReplacements)
    return false;
  auto holds = [&](const Size &bound) {
    return holdsByBounds(bound, ranges, depth + 1);
  };

  using enum Size::Atom::Kind;
  for (const auto &[coefficient, atoms] : size.getTerms()) {
    Size::Atom::Kind kind = atoms.front()->kind;
    if (atoms.size() != 1 || (kind != Min && kind != Max && kind != FloorDiv))
      continue;
    const Size &lhs = atoms.front()->operands[0];
    const Size &rhs = atoms.front()->operands[1];
    if (kind == FloorDiv) {
      if (rhs.getConstant().value_or(0) <= 0)
        continue;
      Size rest = size - Size::floorDiv(lhs, rhs) * coefficient;
      Size multiple = coefficient < 0 ? lhs : lhs - rhs + 1;
      return holds(rest * rhs + multiple * coefficient);
    }
    Size call = kind == Min ? Size::min(lhs, rhs) : Size::max(lhs, rhs);
    bool first = holds(size + (lhs - call) * coefficient);
    bool second = holds(size + (rhs - call) * coefficient);
    bool needsBoth = (kind == Min) == (coefficient > 0);
    return needsBoth ? first && second : first || second;
  }
  return false;
}

static Verdict prove(const Size &size, SymbolRanges &ranges, unsigned &budget) {
  if (holdsByBounds(size, ranges))
    return Verdict::Proved;

  Interval *widest = nullptr;
  size.forEachSymbol([&](StringRef name) {
    Interval &range = ranges[name];
    if (range.max - range.min > (widest ? widest->max - widest->min : 0))
      widest = &range;
  });
  if (!widest)
    return Verdict::Refuted;
  if (budget == 0)
    return Verdict::Undecided;
  --budget;

  Interval whole = *widest;
  int64_t middle = whole.min + (whole.max - whole.min) / 2;
  auto proveOn = [&](Interval half) {
    *widest = half;
    Verdict verdict = prove(size, ranges, budget);
    *widest = whole;
    return verdict;
  };
  Verdict lower = proveOn({whole.min, middle});
  return lower == Verdict::Proved ? proveOn({middle + 1, whole.max}) : lower;
}

Verdict shardc::proveNonNegative(const Size &size, const SymbolRanges &ranges) {
  if (size.isConstant())
    return size.getConstantTerm() >= 0 ? Verdict::Proved : Verdict::Refuted;
  SymbolRanges narrowed = ranges;
  unsigned budget = kMaxBisections;
  return prove(size, narrowed, budget);
}
