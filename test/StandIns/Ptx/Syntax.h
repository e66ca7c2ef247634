//===- Syntax.h - The tokens, types and declarations of PTX -----*- C++ -*-===//

#ifndef SHARDC_TEST_STANDINS_PTX_SYNTAX_H
#define SHARDC_TEST_STANDINS_PTX_SYNTAX_H

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace shardc::ptx {

/// A token is a word with any dots in it, a string, or one other character.
class Lexer {
public:
  Lexer() = default;
  explicit Lexer(std::string_view text) : rest(text) { advance(); }

  /// Empty at the end of the text.
  std::string_view peek() const { return token; }
  std::string_view take();
  bool consume(std::string_view expected);
  void expect(std::string_view expected);
  /// Takes an integer, which may have a sign.
  int64_t takeInteger();
  void skipPast(std::string_view last);
  void skipLine();
  /// Skips braces and all within them.
  void skipBlock();

private:
  void advance();

  std::string_view token, rest;
};

struct Type {
  enum Kind : uint8_t { Bits, Unsigned, Signed, Float, BFloat, Predicate };

  /// `name` has no leading dot.
  static std::optional<Type> parse(std::string_view name);

  bool isFloat() const { return kind == Float || kind == BFloat; }
  bool isHalf() const { return isFloat() && (bytes == 2 || isPair); }
  bool operator==(const Type &) const = default;

  Kind kind;
  uint8_t bytes;
  /// Two 16-bit floats.
  bool isPair = false;
};

inline constexpr Type predicateType{Type::Predicate, 1};
inline constexpr Type b32Type{Type::Bits, 4}, b64Type{Type::Bits, 8};
inline constexpr Type f32Type{Type::Float, 4}, f64Type{Type::Float, 8};

/// The bits that the literal `text`, or its negative, has as a `type`.
uint64_t parseLiteral(std::string_view text, bool negative, Type type);

/// Constant memory is taken as global memory.
enum class Space : uint8_t { Generic, Global, Shared, Local, Parameter };

std::optional<Space> parseSpace(std::string_view name);

struct Variable {
  /// Parses from the state space up to, but without, the `;` or `,`.
  static Variable parse(Lexer &lexer);

  std::string_view name;
  Space space;
  /// 0 for an array of unknown size.
  size_t bytes, alignment;
  /// Its first bytes. The rest are zeros.
  std::vector<std::byte> initializer;
};

inline size_t alignTo(size_t offset, size_t alignment) {
  return (offset + alignment - 1) / alignment * alignment;
}

} // namespace shardc::ptx

#endif // SHARDC_TEST_STANDINS_PTX_SYNTAX_H
