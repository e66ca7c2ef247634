//===- ConversionInstructions.cpp - mov, cvt and cvta ---------------------===//

#include "Access.h"
#include "Floats.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

using namespace shardc::ptx;

static Value pack(Statement &s, std::span<const Argument> parts,
                  uint8_t bytes) {
  if (parts.size() == 1)
    return s.read(parts[0], {Type::Bits, bytes});
  size_t half = parts.size() / 2;
  return s.builder.join(pack(s, parts.first(half), bytes / 2),
                        pack(s, parts.subspan(half), bytes / 2));
}

static void unpack(Statement &s, std::span<const Argument> parts, Value value) {
  if (parts.size() == 1)
    return s.write(parts[0], value);
  auto [low, high] = s.builder.split(value);
  unpack(s, parts.subspan(parts.size() / 2), high);
  unpack(s, parts.first(parts.size() / 2), low);
}

static void decodeMove(Statement &s) {
  Type type = s.takeType();
  auto getParts = [&](size_t index) {
    size_t count = s.getArgument(index).elements.size();
    return s.getElements(index, std::bit_ceil(count));
  };
  unpack(s, getParts(0), pack(s, getParts(1), type.bytes));
}

static Value convertInteger(Statement &s, Value value, Type from, Type to) {
  bool isSigned = from.kind == Type::Signed;
  if (!s.take("sat"))
    return s.builder.resize(value, to.bytes, isSigned);
  return withInteger(to, [&]<typename T>(T) {
    return s.builder.map(
        [](uint64_t x, bool isSigned) {
          using Limits = std::numeric_limits<T>;
          if (isSigned && int64_t(x) < 0)
            return T(std::max<int64_t>(x, Limits::min()));
          return T(std::min<uint64_t>(x, Limits::max()));
        },
        s.builder.resize(value, 8, isSigned),
        s.builder.getConstant(isSigned, 1));
  });
}

/// Takes `.rni` or the like, and rounds to a whole number.
static std::optional<Value> roundToInteger(Statement &s, Value value) {
  std::optional<int> mode = s.takeAny({"rni", "rzi", "rmi", "rpi"});
  if (!mode)
    return std::nullopt;
  return withFloat(value.bytes, [&]<typename T>(T) {
    if (mode == 0)
      return s.builder.map([](T x) { return std::nearbyint(x); }, value);
    if (mode == 1)
      return s.builder.map([](T x) { return std::trunc(x); }, value);
    if (mode == 2)
      return s.builder.map([](T x) { return std::floor(x); }, value);
    return s.builder.map([](T x) { return std::ceil(x); }, value);
  });
}

static Value convertToInteger(Statement &s, Value value, Type to) {
  std::optional<Value> whole = roundToInteger(s, value);
  if (!whole)
    reject("expected a modifier such as .rzi");
  // These conversions always saturate.
  s.take("sat");
  return withFloat(value.bytes, [&]<typename From>(From) {
    return withInteger(to, [&]<typename To>(To) {
      return s.builder.map(
          [](From x) {
            using Limits = std::numeric_limits<To>;
            constexpr bool isWide = sizeof(From) == 8 || sizeof(To) == 8;
            if (std::isnan(x))
              return To(isWide ? uint64_t(1) << (8 * sizeof(To) - 1) : 0);
            return x <= From(Limits::min())   ? Limits::min()
                   : x >= From(Limits::max()) ? Limits::max()
                                              : To(x);
          },
          *whole);
    });
  });
}

/// For a 16-bit type `to`, gives a `double` that is rounded to odd.
static Value convertFromInteger(Builder &builder, Value value, Type from,
                                Type to, int rounding) {
  if (from.bytes < 4) {
    value = builder.resize(value, 4, from.kind == Type::Signed);
    from = {Type::Signed, 4};
  }
  Value result = withInteger(from, [&]<typename From>(From) {
    if (to.isHalf())
      return builder.map(
          [](From x) {
            uint64_t magnitude = x < 0 ? -uint64_t(x) : x;
            if (magnitude >> 53 && magnitude & 0x7FF)
              magnitude = (magnitude & ~uint64_t(0x7FF)) | 0x800;
            return x < 0 ? -double(magnitude) : double(magnitude);
          },
          value);
    return withFloat(to.bytes, [&]<typename To>(To) {
      return builder.map([](From x) { return To(x); }, value);
    });
  });
  if (to.isHalf())
    return result;
  builder.setRounding(rounding);
  if (from.kind == Type::Signed || rounding != FE_DOWNWARD)
    return result;
  // Compilers convert unsigned numbers by subtracting, which makes 0 into -0.
  return withFloat(to.bytes, [&]<typename T>(T) {
    return builder.map([](T x) { return std::fabs(x); }, result);
  });
}

static Value convertFloat(Builder &builder, Value value, Type to,
                          int rounding) {
  if (to.isHalf() || to.bytes == value.bytes)
    return value;
  if (to.bytes == 8)
    return builder.map([](float x) { return double(x); }, value);
  value = builder.map([](double x) { return float(x); }, value);
  builder.setRounding(rounding);
  return value;
}

static void decodeConvert(Statement &s) {
  Builder &builder = s.builder;
  Type to = s.takeType(), from = s.takeType();
  const Argument &destination = s.getArgument(0);
  // It concerns only f32.
  bool flushes = s.take("ftz");
  auto read = [&](size_t index) {
    Value value = s.read(index, from, Statement::MayBeWider);
    return flushes && from == f32Type ? flush(builder, value, from)
                                      : widenHalf(builder, value, from);
  };
  if (!to.isFloat())
    return s.writeExtended(destination,
                           from.isFloat()
                               ? convertToInteger(s, read(1), to)
                               : convertInteger(s, read(1), from, to),
                           to);

  int rounding = s.takeRounding().value_or(FE_TONEAREST);
  std::vector<Value> values = {read(1)};
  if (to.isPair)
    values.push_back(read(2));
  for (Value &value : values)
    value =
        from.isFloat()
            ? convertFloat(builder, roundToInteger(s, value).value_or(value),
                           to, rounding)
            : convertFromInteger(builder, value, from, to, rounding);
  applyClamp(s, values);
  for (Value &value : values) {
    if (to.isHalf())
      value = narrowToHalf(builder, value, to, rounding);
    else if (flushes && to == f32Type)
      value = flush(builder, value, to);
  }
  s.writeExtended(destination,
                  to.isPair ? builder.join(values[1], values[0]) : values[0],
                  to);
}

static void decodeConvertAddress(Statement &s) {
  bool toSpace = s.take("to");
  uint64_t window = getWindow(s.takeSpace());
  Value address = s.read(1, s.takeType());
  s.write(s.builder.map([](uint64_t x, uint64_t y) { return x + y; }, address,
                        s.builder.getConstant(toSpace ? -window : window, 8)));
}

static void decodeIsInSpace(Statement &s) {
  s.write(s.builder.map(
      [](uint64_t x, uint64_t window) {
        return x >> windowShift == window >> windowShift;
      },
      s.read(1, b64Type), s.builder.getConstant(getWindow(s.takeSpace()), 8)));
}

void shardc::ptx::addConversionInstructions(InstructionSet &set) {
  set["mov"] = [](Statement &s) {
    if (s.getArgument(0).kind == Argument::Vector ||
        s.getArgument(1).kind == Argument::Vector)
      return decodeMove(s);
    s.write(s.read(1, s.takeType()));
  };
  set["cvt"] = decodeConvert;
  set["cvta"] = decodeConvertAddress;
  set["isspacep"] = decodeIsInSpace;
}
