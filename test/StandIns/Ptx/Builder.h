//===- Builder.h - Makes the code of a kernel -------------------*- C++ -*-===//

#ifndef SHARDC_TEST_STANDINS_PTX_BUILDER_H
#define SHARDC_TEST_STANDINS_PTX_BUILDER_H

#include "Fault.h"
#include "Kernel.h"

#include <cstring>
#include <map>
#include <type_traits>
#include <utility>

namespace shardc::ptx {

/// A virtual register or a constant.
struct Value {
  Operand operand = {};
  /// Of one lane.
  uint8_t bytes = 0;
};

namespace detail {
/// A register that is not yet written may hold what is no valid `bool`.
template <typename T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

template <typename F, typename = decltype(&F::operator())>
struct Lanewise;

template <typename F, typename Result, typename... Sources>
struct Lanewise<F, Result (F::*)(Sources...) const> {
  static constexpr uint8_t resultBytes = sizeof(Result);
  static constexpr uint8_t sourceBytes[] = {sizeof(Sources)...};

  static void run(void *result, const void *a, const void *b, const void *c,
                  const void *d) {
    const void *sources[] = {a, b, c, d};
    Lanes<Stored<Result>> lanes;
    [&]<size_t... Is>(std::index_sequence<Is...>) {
      for (int lane = 0; lane < warpSize; ++lane)
        lanes[lane] =
            F()(static_cast<const Stored<Sources> *>(sources[Is])[lane]...);
    }(std::index_sequence_for<Sources...>());
    std::memcpy(result, &lanes, sizeof(lanes));
  }
};
} // namespace detail

class Builder {
public:
  using Label = uint32_t;

  explicit Builder(Kernel &kernel) : kernel(kernel) {}

  Value makeRegister(uint8_t bytes);
  /// A register that is written once, and read within the same statement.
  Value makeTemporary(uint8_t bytes);
  Value getConstant(uint64_t bits, uint8_t bytes);

  /// Applies a lambda without captures to each lane of `sources`.
  template <typename F, typename... Values>
  Value map(F, Values... sources) {
    using Traits = detail::Lanewise<F>;
    static_assert(sizeof...(Values) == std::size(Traits::sourceBytes));
    return emitLanewise(Traits::run, Traits::resultBytes, {sources...},
                        Traits::sourceBytes);
  }

  /// Puts the last `map` under a rounding mode of <cfenv>.
  void setRounding(int mode);

  /// The result is valid until the next instruction is made.
  Instruction &emit(Instruction::Kind kind,
                    Instruction::GeneralFunction *execute = nullptr,
                    const std::vector<Value> &results = {},
                    const std::vector<Value> &sources = {});

  /// A temporary `value` cannot be used afterwards.
  void assign(Value destination, Value value);

  /// Truncates or extends an integer.
  Value resize(Value value, uint8_t bytes, bool isSigned = false);
  std::array<Value, 2> split(Value value);
  Value join(Value low, Value high);
  Value negate(Value predicate);

  Label makeLabel();
  void place(Label label);
  void jump(Label label);
  void branch(Value condition, Label label);

  /// Resolves labels, ranks the instructions and allocates registers.
  void finish();

  Kernel &kernel;
  /// Of the statement at hand.
  const char *position = nullptr;

private:
  Value emitLanewise(Instruction::LanewiseFunction *function,
                     uint8_t resultBytes, const std::vector<Value> &sources,
                     const uint8_t *sourceBytes);

  std::vector<uint8_t> registerBytes;
  std::vector<bool> isTemporary;
  std::map<std::pair<uint64_t, uint8_t>, Value> constants;
  std::vector<std::optional<uint32_t>> labels;
};

/// Calls `body` with a zero of the unsigned type that has this size.
template <typename Body>
auto withUnsigned(uint8_t bytes, Body body) {
  switch (bytes) {
  case 1:
    return body(uint8_t());
  case 2:
    return body(uint16_t());
  case 4:
    return body(uint32_t());
  case 8:
    return body(uint64_t());
  }
  reject("no integer has ", int(bytes), " bytes");
}

/// The same for an integer `type`, with its sign.
template <typename Body>
auto withInteger(Type type, Body body) {
  if (type.isFloat())
    reject("expected an integer type");
  return withUnsigned(type.bytes, [&]<typename T>(T zero) {
    return type.kind == Type::Signed ? body(std::make_signed_t<T>())
                                     : body(zero);
  });
}

/// The same for `float` and `double`.
template <typename Body>
auto withFloat(uint8_t bytes, Body body) {
  return bytes == 4 ? body(0.f) : body(0.0);
}

} // namespace shardc::ptx

#endif // SHARDC_TEST_STANDINS_PTX_BUILDER_H
