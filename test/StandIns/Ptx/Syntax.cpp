//===- Syntax.cpp - The tokens, types and declarations of PTX -------------===//

#include "Syntax.h"

#include "Fault.h"

#include <algorithm>
#include <bit>
#include <charconv>

using namespace shardc::ptx;

static bool isWordCharacter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ||
         (c >= '0' && c <= '9') || c == '_' || c == '$' || c == '%' || c == '.';
}

void Lexer::advance() {
  auto dropThrough = [&](std::string_view end) {
    size_t found = rest.find(end);
    rest.remove_prefix(found == rest.npos ? rest.size() : found + end.size());
  };
  while (!rest.empty()) {
    if (rest[0] == ' ' || (rest[0] >= '\t' && rest[0] <= '\r'))
      rest.remove_prefix(1);
    else if (rest.starts_with("//"))
      dropThrough("\n");
    else if (rest.starts_with("/*"))
      dropThrough("*/");
    else
      break;
  }

  size_t length = 0;
  if (rest.starts_with('"')) {
    length = std::min(rest.find('"', 1), rest.size() - 1) + 1;
  } else {
    while (length < rest.size()) {
      if (isWordCharacter(rest[length]))
        ++length;
      else if (rest.substr(length).starts_with("::"))
        length += 2;
      else
        break;
    }
  }
  token = rest.substr(0, std::max<size_t>(length, 1));
  rest.remove_prefix(token.size());
}

std::string_view Lexer::take() {
  std::string_view taken = token;
  if (taken.empty())
    reject("the text ends too soon");
  advance();
  return taken;
}

bool Lexer::consume(std::string_view expected) {
  if (token != expected)
    return false;
  advance();
  return true;
}

void Lexer::expect(std::string_view expected) {
  if (!consume(expected))
    reject("expected '", expected, "' but found '", token, "'");
}

int64_t Lexer::takeInteger() {
  bool negative = consume("-");
  return parseLiteral(take(), negative, {Type::Signed, 8});
}

void Lexer::skipPast(std::string_view last) {
  while (take() != last)
    continue;
}

void Lexer::skipLine() {
  rest.remove_prefix(std::min(rest.find('\n'), rest.size()));
  advance();
}

void Lexer::skipBlock() {
  expect("{");
  for (int depth = 1; depth;) {
    char c = take()[0];
    depth += (c == '{') - (c == '}');
  }
}

std::optional<Type> Type::parse(std::string_view name) {
  static constexpr std::pair<std::string_view, Type> types[] = {
      {"b32", {Bits, 4}},
      {"b64", {Bits, 8}},
      {"f32", {Float, 4}},
      {"s32", {Signed, 4}},
      {"s64", {Signed, 8}},
      {"u32", {Unsigned, 4}},
      {"u64", {Unsigned, 8}},
      {"f64", {Float, 8}},
      {"pred", {Predicate, 1}},
      {"b16", {Bits, 2}},
      {"s16", {Signed, 2}},
      {"u16", {Unsigned, 2}},
      {"b8", {Bits, 1}},
      {"s8", {Signed, 1}},
      {"u8", {Unsigned, 1}},
      {"f16", {Float, 2}},
      {"bf16", {BFloat, 2}},
      {"f16x2", {Float, 4, true}},
      {"bf16x2", {BFloat, 4, true}}};
  for (auto [spelling, type] : types)
    if (name == spelling)
      return type;
  return std::nullopt;
}

uint64_t shardc::ptx::parseLiteral(std::string_view text, bool negative,
                                   Type type) {
  auto parse = [&](std::string_view digits, auto number, auto... base) {
    const char *begin = digits.data(), *end = begin + digits.size();
    auto result = std::from_chars(begin, end, number, base...);
    if (result.ec != std::errc() || result.ptr != end)
      reject("'", text, "' is not a number");
    return number;
  };

  char prefix = text.size() > 2 && text[0] == '0' ? text[1] | 0x20 : 0;
  double real;
  if (prefix == 'f' || prefix == 'd') {
    uint64_t bits = parse(text.substr(2), uint64_t(), 16);
    if (type.bytes == (prefix == 'f' ? 4 : 8))
      return bits ^ uint64_t(negative) << (type.bytes * 8 - 1);
    real = prefix == 'f' ? std::bit_cast<float>(uint32_t(bits))
                         : std::bit_cast<double>(bits);
  } else if (text.find('.') != text.npos) {
    real = parse(text, 0.0);
  } else {
    if (type.isFloat())
      reject("'", text, "' is not a floating-point number");
    if (text.ends_with('U'))
      text.remove_suffix(1);
    uint64_t value = prefix == 'x'
                         ? parse(text.substr(2), uint64_t(), 16)
                         : parse(text, uint64_t(), text[0] == '0' ? 8 : 10);
    if (type.kind == Type::Predicate)
      return value != 0;
    return negative ? -value : value;
  }

  real = negative ? -real : real;
  if (type == f32Type)
    return std::bit_cast<uint32_t>(float(real));
  if (type == f64Type)
    return std::bit_cast<uint64_t>(real);
  reject("'", text, "' is not of the type needed");
}

std::optional<Space> shardc::ptx::parseSpace(std::string_view name) {
  if (name == "global" || name == "const")
    return Space::Global;
  if (name == "shared" || name == "shared::cta")
    return Space::Shared;
  if (name == "local")
    return Space::Local;
  if (name == "param")
    return Space::Parameter;
  return std::nullopt;
}

static void parseInitializer(Lexer &lexer, Type type,
                             std::vector<std::byte> &bytes) {
  if (lexer.consume("{")) {
    do
      parseInitializer(lexer, type, bytes);
    while (lexer.consume(","));
    lexer.expect("}");
    return;
  }
  bool negative = lexer.consume("-");
  uint64_t bits = parseLiteral(lexer.take(), negative, type);
  for (int i = 0; i < type.bytes; ++i)
    bytes.push_back(std::byte(bits >> 8 * i));
}

Variable Variable::parse(Lexer &lexer) {
  std::optional<Space> space =
      parseSpace(lexer.peek().substr(!lexer.peek().empty()));
  if (!space)
    reject("unexpected '", lexer.peek(), "'");
  lexer.take();

  std::optional<Type> type;
  int64_t alignment = 0;
  while (lexer.peek().starts_with('.')) {
    std::string_view word = lexer.take().substr(1);
    // What follows the type describes what a pointer points to.
    if (word == "align" && type)
      lexer.takeInteger();
    else if (word == "align")
      alignment = lexer.takeInteger();
    else if (!type && !(type = Type::parse(word)))
      reject("unknown type '", word, "'");
  }
  if (!type || alignment < 0)
    reject("expected a type and its alignment");

  Variable variable{lexer.take(),
                    *space,
                    type->bytes,
                    std::max<size_t>(alignment, type->bytes),
                    {}};
  while (lexer.consume("[")) {
    variable.bytes *= lexer.peek() == "]" ? 0 : lexer.takeInteger();
    lexer.expect("]");
  }
  if (lexer.consume("="))
    parseInitializer(lexer, *type, variable.initializer);
  if (variable.initializer.size() > variable.bytes)
    reject("the initializer of '", variable.name, "' is too long");
  return variable;
}
