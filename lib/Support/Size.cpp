//===- Size.cpp - Integers that depend on symbols -------------------------===//

#include "shardc/Support/Size.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"
#include "llvm/Support/raw_ostream.h"

#include <algorithm>
#include <numeric>

using namespace shardc;

using Atom = Size::Atom;
using AtomRef = std::shared_ptr<const Atom>;
using Term = Size::Term;

// The range is symmetric so that negation and division cannot overflow.
static constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();

static int64_t saturate(__int128 value) {
  return static_cast<int64_t>(std::clamp<__int128>(value, -kLargest, kLargest));
}
static int64_t add(int64_t lhs, int64_t rhs) {
  return saturate(static_cast<__int128>(lhs) + rhs);
}
static int64_t multiply(int64_t lhs, int64_t rhs) {
  return saturate(static_cast<__int128>(lhs) * rhs);
}

//===----------------------------------------------------------------------===//
// Order
//===----------------------------------------------------------------------===//

template <typename Range, typename Compare>
static std::strong_ordering compareRanges(const Range &lhs, const Range &rhs,
                                          Compare compare) {
  return std::lexicographical_compare_three_way(
      lhs.begin(), lhs.end(), rhs.begin(), rhs.end(), compare);
}

static std::strong_ordering compareAtoms(const AtomRef &lhs,
                                         const AtomRef &rhs) {
  if (lhs == rhs)
    return std::strong_ordering::equal;
  if (auto order =
          std::tie(lhs->kind, lhs->name) <=> std::tie(rhs->kind, rhs->name);
      order != 0)
    return order;
  return compareRanges(lhs->operands, rhs->operands,
                       std::mem_fn(&Size::compare));
}

static bool isAtomBefore(const AtomRef &lhs, const AtomRef &rhs) {
  return compareAtoms(lhs, rhs) < 0;
}

/// Graded lexicographic order, which multiplication preserves. Long division
/// relies on that.
static std::strong_ordering compareMonomials(const Term &lhs, const Term &rhs) {
  if (auto order = rhs.atoms.size() <=> lhs.atoms.size(); order != 0)
    return order;
  return compareRanges(lhs.atoms, rhs.atoms, compareAtoms);
}

std::strong_ordering Size::compare(const Size &other) const {
  auto order =
      compareRanges(terms, other.terms, [](const Term &lhs, const Term &rhs) {
        auto order = compareMonomials(lhs, rhs);
        return order != 0 ? order : lhs.coefficient <=> rhs.coefficient;
      });
  return order != 0 ? order : constant <=> other.constant;
}

llvm::hash_code shardc::hash_value(const Size &size) {
  llvm::hash_code hash = llvm::hash_value(size.getConstantTerm());
  for (const Term &term : size.getTerms()) {
    hash = llvm::hash_combine(hash, term.coefficient);
    for (const AtomRef &atom : term.atoms)
      hash = llvm::hash_combine(hash, atom->name,
                                llvm::hash_combine_range(atom->operands));
  }
  return hash;
}

//===----------------------------------------------------------------------===//
// Polynomial arithmetic
//===----------------------------------------------------------------------===//

Size Size::fromAtom(Atom atom) {
  return fromTerms({{1, {std::make_shared<const Atom>(std::move(atom))}}});
}

Size Size::fromTerms(std::vector<Term> terms) {
  llvm::sort(terms, [](const Term &lhs, const Term &rhs) {
    return compareMonomials(lhs, rhs) < 0;
  });
  Size sum;
  for (Term &term : terms) {
    if (term.atoms.empty())
      sum.constant = add(sum.constant, term.coefficient);
    else if (sum.terms.empty() || compareMonomials(sum.terms.back(), term) != 0)
      sum.terms.push_back(std::move(term));
    else
      sum.terms.back().coefficient =
          add(sum.terms.back().coefficient, term.coefficient);
  }
  std::erase_if(sum.terms, [](const Term &term) { return !term.coefficient; });
  return sum;
}

std::vector<Term> Size::getAllTerms() const {
  std::vector<Term> all = terms;
  if (constant != 0)
    all.push_back({constant, {}});
  return all;
}

namespace shardc {
Size operator+(const Size &lhs, const Size &rhs) {
  if (lhs.isConstant() && rhs.isConstant())
    return add(lhs.constant, rhs.constant);
  std::vector<Term> terms = lhs.getAllTerms();
  llvm::append_range(terms, rhs.getAllTerms());
  return Size::fromTerms(std::move(terms));
}

Size operator*(const Size &lhs, const Size &rhs) {
  if (lhs.isConstant() && rhs.isConstant())
    return multiply(lhs.constant, rhs.constant);
  std::vector<Term> terms;
  std::vector<Term> rhsTerms = rhs.getAllTerms();
  for (const Term &left : lhs.getAllTerms()) {
    for (const Term &right : rhsTerms) {
      terms.push_back({multiply(left.coefficient, right.coefficient), {}});
      std::ranges::merge(left.atoms, right.atoms,
                         std::back_inserter(terms.back().atoms), isAtomBefore);
    }
  }
  return Size::fromTerms(std::move(terms));
}
} // namespace shardc

static std::optional<Term> divideTerm(const Term &dividend,
                                      const Term &divisor) {
  if (dividend.coefficient % divisor.coefficient != 0 ||
      !std::ranges::includes(dividend.atoms, divisor.atoms, isAtomBefore))
    return std::nullopt;
  Term quotient{dividend.coefficient / divisor.coefficient, {}};
  std::ranges::set_difference(dividend.atoms, divisor.atoms,
                              std::back_inserter(quotient.atoms), isAtomBefore);
  return quotient;
}

std::optional<Size> Size::divideExactly(const Size &divisor) const {
  if (divisor == 0)
    return std::nullopt;
  Term leading = divisor.getAllTerms().front();
  Size quotient, remainder = *this;
  while (remainder != 0) {
    std::optional<Term> term =
        divideTerm(remainder.getAllTerms().front(), leading);
    if (!term)
      return std::nullopt;
    Size step = fromTerms({*term});
    quotient += step;
    remainder = remainder - step * divisor;
  }
  return quotient;
}

Size shardc::multiplyAll(ArrayRef<Size> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), Size(1),
                         std::multiplies());
}

//===----------------------------------------------------------------------===//
// Atoms
//===----------------------------------------------------------------------===//

Size Size::symbol(StringRef name) {
  return fromAtom({Atom::Kind::Symbol, name.str(), {}});
}

Size Size::floorDiv(const Size &dividend, const Size &divisor) {
  if (divisor == 0)
    return 0;
  if (dividend.isConstant() && divisor.isConstant())
    return llvm::divideFloorSigned(dividend.constant, divisor.constant);
  if (std::optional<Size> quotient = dividend.divideExactly(divisor))
    return *quotient;
  return fromAtom({Atom::Kind::FloorDiv, "floordiv", {dividend, divisor}});
}

Size Size::mod(const Size &dividend, const Size &divisor) {
  return dividend - floorDiv(dividend, divisor) * divisor;
}

static std::vector<Size> sortPair(const Size &lhs, const Size &rhs) {
  return lhs.compare(rhs) < 0 ? std::vector{lhs, rhs} : std::vector{rhs, lhs};
}

Size Size::min(const Size &lhs, const Size &rhs) {
  if (std::optional<int64_t> difference = (lhs - rhs).getConstant())
    return *difference < 0 ? lhs : rhs;
  return fromAtom({Atom::Kind::Min, "min", sortPair(lhs, rhs)});
}

Size Size::max(const Size &lhs, const Size &rhs) {
  if (std::optional<int64_t> difference = (lhs - rhs).getConstant())
    return *difference > 0 ? lhs : rhs;
  return fromAtom({Atom::Kind::Max, "max", sortPair(lhs, rhs)});
}

Size Size::chunkStart(const Size &total, int64_t parts, const Size &index) {
  if (std::optional<Size> length = total.divideExactly(parts))
    return *length * index;
  if (index == 0)
    return 0;
  if (total.isConstant() && index.isConstant())
    return min(total, floorDiv(total + (parts - 1), parts) * index);
  return fromAtom(
      {Atom::Kind::ChunkStart, "chunk_start", {total, parts, index}});
}

Size Size::chunk(const Size &total, int64_t parts, const Size &index) {
  if (std::optional<Size> length = total.divideExactly(parts))
    return *length;
  if (total.isConstant() && index.isConstant())
    return chunkStart(total, parts, index + 1) -
           chunkStart(total, parts, index);
  return fromAtom({Atom::Kind::Chunk, "chunk", {total, parts, index}});
}

/// The largest single term that divides every term of `size`.
static Term getContent(const Size &size) {
  Term content{std::abs(size.getConstantTerm()), {}};
  if (content.coefficient == 0 && !size.isConstant())
    content.atoms = size.getTerms().front().atoms;
  for (const Term &term : size.getTerms()) {
    Term common{std::gcd(content.coefficient, term.coefficient), {}};
    std::ranges::set_intersection(content.atoms, term.atoms,
                                  std::back_inserter(common.atoms),
                                  isAtomBefore);
    content = std::move(common);
  }
  return content;
}

static Size substituteAtom(const Atom &atom,
                           function_ref<Size(StringRef)> replace) {
  auto operand = [&](unsigned i) {
    return atom.operands[i].substitute(replace);
  };
  switch (atom.kind) {
  case Atom::Kind::Symbol:
    return replace(atom.name);
  case Atom::Kind::FloorDiv:
    return Size::floorDiv(operand(0), operand(1));
  case Atom::Kind::Min:
    return Size::min(operand(0), operand(1));
  case Atom::Kind::Max:
    return Size::max(operand(0), operand(1));
  case Atom::Kind::Chunk:
    return Size::chunk(operand(0), operand(1).getConstantTerm(), operand(2));
  case Atom::Kind::ChunkStart:
    return Size::chunkStart(operand(0), operand(1).getConstantTerm(),
                            operand(2));
  }
  llvm_unreachable("unknown kind of atom");
}

Size shardc::findCommonDivisor(const Size &lhs, const Size &rhs) {
  if (lhs.divideExactly(rhs))
    return rhs;
  if (rhs.divideExactly(lhs))
    return lhs;
  Term left = getContent(lhs), right = getContent(rhs);
  SmallVector<AtomRef> atoms;
  std::ranges::set_intersection(left.atoms, right.atoms,
                                std::back_inserter(atoms), isAtomBefore);
  Size divisor = std::gcd(left.coefficient, right.coefficient);
  for (const AtomRef &atom : atoms)
    divisor *= substituteAtom(*atom, Size::symbol);
  return divisor;
}

Size Size::substitute(function_ref<Size(StringRef)> replace) const {
  Size sum = constant;
  for (const Term &term : terms) {
    Size product = term.coefficient;
    for (const AtomRef &atom : term.atoms)
      product *= substituteAtom(*atom, replace);
    sum += product;
  }
  return sum;
}

void Size::forEachSymbol(function_ref<void(StringRef)> visit) const {
  for (const Term &term : terms) {
    for (const AtomRef &atom : term.atoms) {
      if (atom->kind == Atom::Kind::Symbol)
        visit(atom->name);
      for (const Size &operand : atom->operands)
        operand.forEachSymbol(visit);
    }
  }
}

//===----------------------------------------------------------------------===//
// Bounds
//===----------------------------------------------------------------------===//

/// The range of `apply`, which must be monotonic in each argument.
static Interval applyToCorners(Interval lhs, Interval rhs,
                               function_ref<int64_t(int64_t, int64_t)> apply) {
  auto [min, max] =
      std::minmax({apply(lhs.min, rhs.min), apply(lhs.min, rhs.max),
                   apply(lhs.max, rhs.min), apply(lhs.max, rhs.max)});
  return {min, max};
}

static Interval getAtomBounds(const Atom &atom, const SymbolRanges &ranges) {
  if (atom.kind == Atom::Kind::Symbol) {
    auto range = ranges.find(atom.name);
    return range == ranges.end() ? Interval{0, kLargest} : range->second;
  }
  Interval lhs = atom.operands[0].getBounds(ranges);
  Interval rhs = atom.operands[1].getBounds(ranges);
  switch (atom.kind) {
  case Atom::Kind::Min:
    return {std::min(lhs.min, rhs.min), std::min(lhs.max, rhs.max)};
  case Atom::Kind::Max:
    return {std::max(lhs.min, rhs.min), std::max(lhs.max, rhs.max)};
  case Atom::Kind::Chunk:
    return {0, llvm::divideCeilSigned(lhs.max, rhs.max)};
  case Atom::Kind::ChunkStart:
    return {0, lhs.max};
  default:
    if (rhs.min > 0)
      return applyToCorners(lhs, rhs, [](int64_t dividend, int64_t divisor) {
        return llvm::divideFloorSigned(dividend, divisor);
      });
    int64_t magnitude = std::max(std::abs(lhs.min), std::abs(lhs.max));
    return {lhs.min >= 0 && rhs.min >= 0 ? 0 : -magnitude, magnitude};
  }
}

Interval Size::getBounds(const SymbolRanges &ranges) const {
  Interval sum{constant, constant};
  for (const Term &term : terms) {
    Interval product{term.coefficient, term.coefficient};
    for (const AtomRef &atom : term.atoms)
      product = applyToCorners(product, getAtomBounds(*atom, ranges), multiply);
    sum = applyToCorners(sum, product, add);
  }
  return sum;
}

//===----------------------------------------------------------------------===//
// Text
//===----------------------------------------------------------------------===//

raw_ostream &shardc::operator<<(raw_ostream &os, const Size &size) {
  bool first = true;
  auto printSign = [&](int64_t coefficient) {
    if (coefficient < 0)
      os << (first ? "-" : " - ");
    else if (!first)
      os << " + ";
    first = false;
    return std::abs(coefficient);
  };
  for (const Term &term : size.getTerms()) {
    if (int64_t magnitude = printSign(term.coefficient); magnitude != 1)
      os << magnitude << " * ";
    auto printAtom = [&](const AtomRef &atom) {
      os << atom->name;
      if (atom->operands.empty())
        return;
      os << '(';
      llvm::interleaveComma(atom->operands, os);
      os << ')';
    };
    llvm::interleave(term.atoms, os, printAtom, " * ");
  }
  if (first || size.getConstantTerm() != 0) {
    int64_t magnitude = printSign(size.getConstantTerm());
    os << magnitude;
  }
  return os;
}

std::string Size::str() const {
  std::string text;
  llvm::raw_string_ostream os(text);
  os << *this;
  return text;
}
