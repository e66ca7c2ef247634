//===- Statement.cpp - One PTX instruction, while it is decoded -----------===//

#include "Statement.h"

#include <algorithm>
#include <cfenv>

using namespace shardc::ptx;

Argument Argument::parse(Lexer &lexer) {
  Argument argument;
  if (lexer.peek() == "{" || lexer.peek() == "(") {
    argument.kind = lexer.take() == "{" ? Vector : List;
    while (!lexer.consume(argument.kind == Vector ? "}" : ")")) {
      if (!argument.elements.empty())
        lexer.expect(",");
      argument.elements.push_back(parse(lexer));
    }
    return argument;
  }
  argument.kind = lexer.consume("[") ? Address : Word;
  argument.isNegated = lexer.consume("-") || lexer.consume("!");
  argument.text = lexer.take();
  if (lexer.consume("+"))
    argument.offset = lexer.takeInteger();
  if (argument.kind == Address)
    lexer.expect("]");
  else if (lexer.consume("|"))
    argument.elements.push_back(parse(lexer));
  return argument;
}

Statement::Statement(std::string_view mnemonic, Lexer &lexer,
                     SymbolTable &symbols, Builder &builder)
    : symbols(symbols), builder(builder) {
  for (size_t dot; (dot = mnemonic.rfind('.')) != mnemonic.npos;) {
    modifiers.insert(modifiers.begin(), mnemonic.substr(dot + 1));
    mnemonic = mnemonic.substr(0, dot);
  }
  opcode = mnemonic;
  while (!lexer.consume(";")) {
    if (!arguments.empty())
      lexer.expect(",");
    arguments.push_back(Argument::parse(lexer));
  }
}

/// Removes the first modifier for which `parse` gives something.
template <typename Parse>
static auto takeFirst(std::vector<std::string_view> &modifiers, Parse parse)
    -> decltype(parse("")) {
  for (auto it = modifiers.begin(); it != modifiers.end(); ++it) {
    if (auto parsed = parse(*it)) {
      modifiers.erase(it);
      return parsed;
    }
  }
  return std::nullopt;
}

bool Statement::take(std::string_view modifier) {
  return takeAny({modifier}).has_value();
}

std::optional<int>
Statement::takeAny(std::initializer_list<std::string_view> choices) {
  return takeFirst(modifiers, [&](std::string_view word) -> std::optional<int> {
    const auto *found = std::ranges::find(choices, word);
    if (found == choices.end())
      return std::nullopt;
    return found - choices.begin();
  });
}

int Statement::takeOne(std::initializer_list<std::string_view> choices) {
  if (std::optional<int> choice = takeAny(choices))
    return *choice;
  reject("expected a modifier such as .", *choices.begin());
}

Type Statement::takeType() {
  if (std::optional<Type> type = takeFirst(modifiers, Type::parse))
    return *type;
  reject("the type is missing or unknown");
}

Space Statement::takeSpace() {
  return takeFirst(modifiers, parseSpace).value_or(Space::Generic);
}

std::optional<int> Statement::takeRounding() {
  constexpr int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  if (std::optional<int> choice = takeAny({"rn", "rz", "rm", "rp"}))
    return modes[*choice];
  return std::nullopt;
}

bool Statement::hasFloatType() const {
  return std::ranges::any_of(modifiers, [](std::string_view modifier) {
    std::optional<Type> type = Type::parse(modifier);
    return type && type->isFloat();
  });
}

void Statement::finish() const {
  if (!modifiers.empty())
    reject("unknown modifier .", modifiers[0]);
  if (numArgumentsUsed < arguments.size())
    reject("too many operands");
}

const Argument &Statement::getArgument(size_t index) {
  if (index >= arguments.size())
    reject("too few operands");
  numArgumentsUsed = std::max(numArgumentsUsed, index + 1);
  return arguments[index];
}

std::vector<Argument> Statement::getElements(size_t index, size_t count) {
  const Argument &argument = getArgument(index);
  if (argument.kind == Argument::Word && count == 1)
    return {argument};
  if (argument.kind != Argument::Vector || argument.elements.size() != count)
    reject("expected a vector of ", count);
  return argument.elements;
}

static bool isLiteral(const Argument &argument) {
  return argument.text[0] >= '0' && argument.text[0] <= '9';
}

int64_t Statement::getInteger(size_t index) {
  const Argument &argument = getArgument(index);
  return parseLiteral(argument.text.empty() ? "{" : argument.text,
                      argument.isNegated, b64Type);
}

Value Statement::read(const Argument &argument, Type type, Width width) {
  if (argument.kind != Argument::Word)
    reject("expected a register or a number");
  if (isLiteral(argument))
    return builder.getConstant(
        parseLiteral(argument.text, argument.isNegated, type), type.bytes);

  Symbol symbol = symbols.lookUp(argument.text);
  Value value = symbol.value;
  if (argument.offset)
    value = builder.map([](uint64_t x, uint64_t y) { return x + y; }, value,
                        builder.getConstant(argument.offset, 8));
  if (value.bytes < type.bytes ||
      (value.bytes > type.bytes && width == Exact && !symbol.space))
    reject("'", argument.text, "' has the wrong size");
  value = builder.resize(value, type.bytes);
  if (argument.isNegated && type != predicateType)
    reject("only a predicate can be negated");
  return argument.isNegated ? builder.negate(value) : value;
}

void Statement::write(const Argument &argument, Value value) {
  if (argument.text == "_")
    return;
  Symbol symbol = symbols.lookUp(argument.text);
  if (argument.kind != Argument::Word || symbol.space)
    reject("expected a register for the result");
  builder.assign(symbol.value, value);
}

void Statement::writeExtended(const Argument &argument, Value value,
                              Type type) {
  if (argument.text == "_")
    return;
  uint8_t bytes = symbols.lookUp(argument.text).value.bytes;
  write(argument, builder.resize(value, std::max(bytes, value.bytes),
                                 type.kind == Type::Signed));
}
