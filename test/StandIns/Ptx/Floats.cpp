//===- Floats.cpp - Steps that floating-point instructions share ----------===//

#include "Floats.h"

#include "Half.h"

#include <limits>

using namespace shardc::ptx;

std::vector<Value> shardc::ptx::readFloats(Statement &statement, size_t index,
                                           Type type, bool flushes) {
  Builder &builder = statement.builder;
  std::vector<Value> values = {statement.read(index, type)};
  if (type.isPair) {
    auto [low, high] = builder.split(values[0]);
    values = {low, high};
  }
  for (Value &value : values)
    value =
        widenHalf(builder, flushes ? flush(builder, value, type) : value, type);
  return values;
}

Value shardc::ptx::flush(Builder &builder, Value value, Type type) {
  uint64_t exponentMask = type.kind == Type::BFloat ? 0x7F80
                          : value.bytes == 2        ? 0x7C00
                          : value.bytes == 4        ? 0x7F800000
                                                    : 0x7FF0000000000000;
  return withUnsigned(value.bytes, [&]<typename T>(T) {
    return builder.map(
        [](T x, T mask) { return T(x & mask ? x : x & ~(T(-1) >> 1)); }, value,
        builder.getConstant(exponentMask, value.bytes));
  });
}

template <typename Body>
static Value withHalf(Type type, Body body) {
  return type.kind == Type::BFloat ? body(BF16()) : body(F16());
}

Value shardc::ptx::widenHalf(Builder &builder, Value value, Type type) {
  if (!type.isHalf())
    return value;
  return withHalf(type, [&]<typename Half>(Half) {
    return builder.map([](uint16_t x) { return Half::widen(x); }, value);
  });
}

Value shardc::ptx::narrowToHalf(Builder &builder, Value value, Type type,
                                int rounding) {
  if (value.bytes == 8)
    value = builder.map([](double x) { return roundToOdd(x); }, value);
  return withHalf(type, [&]<typename Half>(Half) {
    if (rounding == FE_TONEAREST)
      return builder.map([](float x) { return Half::narrow(x); }, value);
    return builder.map(
        [](float x, int rounding) {
          uint16_t nearest = Half::narrow(x);
          float rounded = std::fabs(Half::widen(nearest));
          if (rounding == (x < 0 ? FE_DOWNWARD : FE_UPWARD))
            return uint16_t(nearest + (rounded < std::fabs(x)));
          return uint16_t(nearest - (rounded > std::fabs(x)));
        },
        value, builder.getConstant(rounding, 4));
  });
}

void shardc::ptx::applyClamp(Statement &statement, std::vector<Value> &values) {
  std::optional<int> isRelu = statement.takeAny({"sat", "relu"});
  if (!isRelu)
    return;
  Builder &builder = statement.builder;
  for (Value &value : values)
    value = withFloat(value.bytes, [&]<typename T>(T) {
      if (*isRelu)
        return builder.map([](T x) { return x <= 0 ? 0 : x; }, value);
      return builder.map([](T x) { return x > 1 ? 1 : x > 0 ? x : 0; }, value);
    });
}
