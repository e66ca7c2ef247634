//===- ComparisonInstructions.cpp - Comparing and selecting ---------------===//

#include "Floats.h"

#include <cmath>

using namespace shardc::ptx;

namespace {
enum Relation { Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual };
} // namespace

/// False if either side is NaN.
template <typename T>
static Value compareAs(Builder &builder, int relation, Value lhs, Value rhs) {
  if (relation >= Greater)
    return compareAs<T>(builder, relation - Greater + Less, rhs, lhs);
  if (relation == Equal)
    return builder.map([](T x, T y) { return x == y; }, lhs, rhs);
  if (relation == NotEqual)
    return builder.map([](T x, T y) { return x < y || x > y; }, lhs, rhs);
  if (relation == Less)
    return builder.map([](T x, T y) { return x < y; }, lhs, rhs);
  return builder.map([](T x, T y) { return x <= y; }, lhs, rhs);
}

static Value compareIntegers(Statement &s, Type type) {
  std::optional<int> asUnsigned = s.takeAny({"lo", "ls", "hi", "hs"});
  int relation = asUnsigned ? Less + *asUnsigned
                            : s.takeOne({"eq", "ne", "lt", "le", "gt", "ge"});
  return withInteger(type, [&]<typename T>(T) {
    return compareAs<T>(s.builder, relation, s.read(1, type), s.read(2, type));
  });
}

/// Compares sources 1 and 2, giving a predicate for each element.
static std::vector<Value> compare(Statement &s, Type type) {
  if (!type.isFloat())
    return {compareIntegers(s, type)};

  // Each of the second half is the negation of its like in the first.
  constexpr int numOrdered = 7, ordered = 6;
  int choice = s.takeOne({"eq", "ne", "lt", "le", "gt", "ge", "num", "neu",
                          "equ", "geu", "gtu", "leu", "ltu", "nan"});
  int relation = choice % numOrdered;
  bool flushes = s.take("ftz");
  std::vector<Value> lhs = readFloats(s, 1, type, flushes);
  std::vector<Value> rhs = readFloats(s, 2, type, flushes), results;
  for (size_t i = 0; i < lhs.size(); ++i) {
    Value result = withFloat(lhs[i].bytes, [&]<typename T>(T) {
      if (relation != ordered)
        return compareAs<T>(s.builder, relation, lhs[i], rhs[i]);
      return s.builder.map([](T x, T y) { return !std::isunordered(x, y); },
                           lhs[i], rhs[i]);
    });
    results.push_back(choice < numOrdered ? result : s.builder.negate(result));
  }
  return results;
}

/// Takes `.and`, `.or` or `.xor`, and combines each result with source 3.
static void combine(Statement &s, std::vector<Value> &results) {
  std::optional<int> choice = s.takeAny({"and", "or", "xor"});
  if (!choice)
    return;
  constexpr uint8_t truthTables[] = {0b1000, 0b1110, 0b0110};
  for (Value &result : results)
    result = s.builder.map(
        [](bool x, bool y, uint8_t table) {
          return bool(table >> (2 * x + y) & 1);
        },
        result, s.read(3, predicateType),
        s.builder.getConstant(truthTables[*choice], 1));
}

static void decodeSetPredicate(Statement &s) {
  std::vector<Value> results = compare(s, s.takeType());
  const Argument &first = s.getArgument(0);
  bool hasSecond = !first.elements.empty();
  if (hasSecond && results.size() == 1)
    results.push_back(s.builder.negate(results[0]));
  combine(s, results);
  s.write(first, results[0]);
  if (hasSecond)
    s.write(first.elements[0], results[1]);
}

static Value select(Builder &builder, Value ifTrue, Value ifFalse,
                    Value condition) {
  return withUnsigned(ifTrue.bytes, [&]<typename T>(T) {
    return builder.map([](T x, T y, bool c) { return c ? x : y; }, ifTrue,
                       ifFalse, condition);
  });
}

static void decodeSet(Statement &s) {
  Type type = s.takeType();
  std::vector<Value> results = compare(s, s.takeType());
  combine(s, results);
  uint8_t bytes = type.bytes / results.size();
  uint64_t truth = !type.isFloat()             ? ~uint64_t()
                   : type.kind == Type::BFloat ? 0x3F80
                   : type.isHalf()             ? 0x3C00
                                               : 0x3F800000;
  for (Value &result : results)
    result = select(s.builder, s.builder.getConstant(truth, bytes),
                    s.builder.getConstant(0, bytes), result);
  s.write(results.size() == 2 ? s.builder.join(results[0], results[1])
                              : results[0]);
}

static void decodeTest(Statement &s) {
  constexpr int zero = 1, subnormal = 2, normal = 4, infinite = 8, nan = 16;
  constexpr int sets[] = {
      zero | subnormal | normal, infinite, ~nan, nan, zero | normal, subnormal};
  int choice = s.takeOne(
      {"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  Type type = s.takeType();
  s.write(withFloat(type.bytes, [&]<typename T>(T) {
    return s.builder.map(
        [](T x, int set) {
          return bool(set & (std::isnan(x)      ? nan
                             : std::isinf(x)    ? infinite
                             : std::isnormal(x) ? normal
                             : x == 0           ? zero
                                                : subnormal));
        },
        s.read(1, type), s.builder.getConstant(sets[choice], 4));
  }));
}

void shardc::ptx::addComparisonInstructions(InstructionSet &set) {
  set["setp"] = decodeSetPredicate;
  set["set"] = decodeSet;
  set["testp"] = decodeTest;
  set["selp"] = [](Statement &s) {
    Type type = s.takeType();
    s.write(select(s.builder, s.read(1, type), s.read(2, type),
                   s.read(3, predicateType)));
  };
}
