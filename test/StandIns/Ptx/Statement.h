//===- Statement.h - One PTX instruction, while it is decoded ---*- C++ -*-===//

#ifndef SHARDC_TEST_STANDINS_PTX_STATEMENT_H
#define SHARDC_TEST_STANDINS_PTX_STATEMENT_H

#include "Builder.h"

#include <unordered_map>

namespace shardc::ptx {

/// An operand as it is written.
struct Argument {
  enum Kind { Word, Vector, List, Address };

  static Argument parse(Lexer &lexer);

  Kind kind = Word;
  /// A name or a literal. An address has its base here.
  std::string_view text;
  /// By `-` or `!`.
  bool isNegated = false;
  int64_t offset = 0;
  /// Those of a vector or a list, or the one that follows a word's `|`.
  std::vector<Argument> elements;
};

/// What a name stands for.
struct Symbol {
  /// A register, or the address of a variable.
  Value value;
  /// Of a variable.
  std::optional<Space> space = {};
  /// Of a variable, if it is the same in all launches.
  std::optional<Extent> extent = {};
};

class SymbolTable {
public:
  virtual Symbol lookUp(std::string_view name) = 0;
  /// The register that holds the carry flag.
  virtual Value getCarry() = 0;

protected:
  ~SymbolTable() = default;
};

/// Decoding takes the modifiers that it understands. Any that are left over
/// make the statement an error, so none is ever ignored.
class Statement {
public:
  /// Parses what follows `mnemonic`, up to and with the semicolon.
  Statement(std::string_view mnemonic, Lexer &lexer, SymbolTable &symbols,
            Builder &builder);

  bool take(std::string_view modifier);
  /// Takes the first modifier that is among `choices`, and gives its index.
  std::optional<int> takeAny(std::initializer_list<std::string_view> choices);
  int takeOne(std::initializer_list<std::string_view> choices);
  Type takeType();
  Space takeSpace();
  /// Takes `.rn` or the like, and gives the mode as <cfenv> has it.
  std::optional<int> takeRounding();
  bool hasFloatType() const;
  /// Fails if a modifier or an operand has not been used.
  void finish() const;

  size_t getNumArguments() const { return arguments.size(); }
  const Argument &getArgument(size_t index);
  /// The `count` elements of a vector. One alone needs no braces.
  std::vector<Argument> getElements(size_t index, size_t count);
  int64_t getInteger(size_t index);

  /// Loads, stores and conversions may name registers wider than their type.
  enum Width { Exact, MayBeWider };
  Value read(const Argument &argument, Type type, Width width = Exact);
  Value read(size_t index, Type type, Width width = Exact) {
    return read(getArgument(index), type, width);
  }
  void write(const Argument &argument, Value value);
  void write(Value value) { write(getArgument(0), value); }
  /// Extends `value`, which is of `type`, to the width of the register.
  void writeExtended(const Argument &argument, Value value, Type type);

  std::string_view opcode;
  SymbolTable &symbols;
  Builder &builder;

private:
  std::vector<std::string_view> modifiers;
  std::vector<Argument> arguments;
  size_t numArgumentsUsed = 0;
};

/// How to decode each opcode.
using InstructionSet =
    std::unordered_map<std::string_view, void (*)(Statement &)>;

/// These two share opcodes, and are told apart by the statement's type.
void addIntegerInstructions(InstructionSet &set);
void addFloatInstructions(InstructionSet &set);

void addBitInstructions(InstructionSet &set);
void addComparisonInstructions(InstructionSet &set);
void addConversionInstructions(InstructionSet &set);
void addMemoryInstructions(InstructionSet &set);
void addWarpInstructions(InstructionSet &set);
void addMatrixInstructions(InstructionSet &set);

} // namespace shardc::ptx

#endif // SHARDC_TEST_STANDINS_PTX_STATEMENT_H
