//===- Decoder.cpp - From the text of a kernel to its code ----------------===//
//
// Handles declarations, scopes and control flow. Each family of instructions
// has a file of its own.
//
//===----------------------------------------------------------------------===//

#include "Decoder.h"

#include "SpecialRegisters.h"
#include "Statement.h"

#include <algorithm>
#include <charconv>

using namespace shardc::ptx;

namespace {
struct Scope {
  std::unordered_map<std::string_view, Symbol> symbols;
  /// The registers that `%r<9>` declares, under `%r`.
  std::unordered_map<std::string_view, std::vector<Value>> ranges;
};

/// A function that is being decoded, for one of its calls.
struct Frame {
  const Function *function;
  Builder::Label end;
  std::vector<Scope> scopes;
  std::unordered_map<std::string_view, Builder::Label> labels = {};
  std::unordered_map<std::string_view, std::vector<Builder::Label>> tables = {};
};

class Decoder final : SymbolTable {
public:
  Decoder(const Module &module, Kernel &kernel)
      : module(module), kernel(kernel), builder(kernel),
        carry(builder.makeRegister(1)) {}

  void decodeEntry(const Function &function);
  const char *getPosition() const { return builder.position; }

private:
  void decodeBody(const Function &function, Scope parameters);
  void decodeBlock(Lexer &lexer);
  void declareRegisters(Lexer &lexer);
  void declareLabel(std::string_view name, Lexer &lexer);
  void decodeInstruction(Statement &statement, std::optional<Value> guard);
  void decodeSwitch(Statement &statement);
  void decodeCall(Statement &statement);

  Symbol allocate(const Variable &variable);
  Symbol makeSymbol(Space space, Extent extent);
  size_t placeShared(size_t alignment) const;
  Builder::Label getLabel(std::string_view name);
  Symbol lookUp(std::string_view name) override;
  Value getCarry() override { return carry; }

  const Module &module;
  Kernel &kernel;
  Builder builder;
  Value carry;
  std::vector<Frame> frames;
  /// By the position of their declarations, since a function may be decoded
  /// several times.
  std::map<const char *, Extent> sharedVariables;
  size_t dynamicSharedAlignment = 1;
};
} // namespace

void Decoder::decodeEntry(const Function &function) {
  builder.position = function.body->peek().data();
  kernel.maxThreads = std::min(kernel.maxThreads, function.maxThreads);
  kernel.requiredBlock = function.requiredBlock;
  Scope scope;
  for (const Variable &parameter : function.parameters) {
    Extent extent{alignTo(kernel.parameterBytes, parameter.alignment),
                  parameter.bytes};
    kernel.parameters.push_back(extent);
    kernel.parameterBytes = extent.offset + extent.bytes;
    scope.symbols[parameter.name] = makeSymbol(Space::Parameter, extent);
  }
  size_t limit = module.version >= 81 ? 32764 : 4096;
  if (kernel.parameterBytes > limit)
    reject("the parameters take more than ", limit, " bytes");

  decodeBody(function, std::move(scope));
  builder.emit(Instruction::Exit);
  if (kernel.staticSharedBytes > 48 << 10)
    reject("static shared memory takes more than 48 KiB");
  kernel.dynamicSharedOffset = placeShared(dynamicSharedAlignment);
  kernel.localBytes = alignTo(kernel.localBytes, 16);
  builder.finish();
}

void Decoder::decodeBody(const Function &function, Scope parameters) {
  frames.push_back({&function, builder.makeLabel(), {std::move(parameters)}});
  Lexer lexer = *function.body;
  decodeBlock(lexer);
  builder.place(frames.back().end);
  frames.pop_back();
}

void Decoder::decodeBlock(Lexer &lexer) {
  lexer.expect("{");
  frames.back().scopes.emplace_back();
  while (!lexer.consume("}")) {
    std::string_view word = lexer.peek();
    builder.position = word.data();
    if (word == "{") {
      decodeBlock(lexer);
    } else if (word == ".reg") {
      declareRegisters(lexer);
    } else if (word == ".loc") {
      lexer.skipLine();
    } else if (word == ".pragma") {
      lexer.skipPast(";");
    } else if (word.starts_with('.')) {
      Variable variable = Variable::parse(lexer);
      lexer.expect(";");
      frames.back().scopes.back().symbols[variable.name] = allocate(variable);
    } else {
      std::optional<Argument> guard;
      if (lexer.consume("@"))
        guard = Argument::parse(lexer);
      word = lexer.take();
      if (lexer.consume(":")) {
        declareLabel(word, lexer);
        continue;
      }
      Statement statement(word, lexer, *this, builder);
      decodeInstruction(statement, guard ? statement.read(*guard, predicateType)
                                         : std::optional<Value>());
      statement.finish();
    }
  }
  frames.back().scopes.pop_back();
}

void Decoder::declareRegisters(Lexer &lexer) {
  lexer.expect(".reg");
  std::optional<Type> type = Type::parse(lexer.take().substr(1));
  if (!type)
    reject("unknown type");
  Scope &scope = frames.back().scopes.back();
  do {
    std::string_view name = lexer.take();
    if (!lexer.consume("<")) {
      scope.symbols[name] = {builder.makeRegister(type->bytes)};
      continue;
    }
    for (int64_t count = lexer.takeInteger(); count > 0; --count)
      scope.ranges[name].push_back(builder.makeRegister(type->bytes));
    lexer.expect(">");
  } while (lexer.consume(","));
  lexer.expect(";");
}

void Decoder::declareLabel(std::string_view name, Lexer &lexer) {
  if (!lexer.consume(".branchtargets"))
    return builder.place(getLabel(name));
  do
    frames.back().tables[name].push_back(getLabel(lexer.take()));
  while (lexer.consume(","));
  lexer.expect(";");
}

static auto findDecoder(const Statement &statement) {
  static const auto sets = [] {
    std::array<InstructionSet, 2> sets;
    for (InstructionSet &set : sets)
      for (auto *add : {addBitInstructions, addComparisonInstructions,
                        addConversionInstructions, addMemoryInstructions,
                        addWarpInstructions, addMatrixInstructions})
        add(set);
    addIntegerInstructions(sets[0]);
    addFloatInstructions(sets[1]);
    return sets;
  }();
  const InstructionSet &set = sets[statement.hasFloatType()];
  auto found = set.find(statement.opcode);
  if (found == set.end())
    reject("unknown instruction");
  return found->second;
}

void Decoder::decodeInstruction(Statement &statement,
                                std::optional<Value> guard) {
  std::string_view opcode = statement.opcode;
  if (opcode == "bra" || opcode == "ret") {
    statement.take("uni");
    Builder::Label label = opcode == "ret"
                               ? frames.back().end
                               : getLabel(statement.getArgument(0).text);
    return guard ? builder.branch(*guard, label) : builder.jump(label);
  }
  if (guard) {
    Builder::Label next = builder.makeLabel();
    builder.branch(builder.negate(*guard), next);
    decodeInstruction(statement, std::nullopt);
    return builder.place(next);
  }

  if (opcode == "exit")
    builder.emit(Instruction::Exit);
  else if (opcode == "brx")
    decodeSwitch(statement);
  else if (opcode == "call")
    decodeCall(statement);
  else
    findDecoder(statement)(statement);
}

void Decoder::decodeSwitch(Statement &statement) {
  statement.takeOne({"idx"});
  statement.take("uni");
  const auto &table = frames.back().tables[statement.getArgument(1).text];
  if (table.empty())
    reject("unknown branch targets");
  builder.emit(Instruction::Switch, nullptr, {}, {statement.read(0, b32Type)})
      .immediate = table.size();
  for (Builder::Label label : table)
    builder.jump(label);
}

void Decoder::decodeCall(Statement &statement) {
  statement.take("uni");
  size_t next = 0;
  auto takeList = [&]() -> std::vector<Argument> {
    if (next < statement.getNumArguments() &&
        statement.getArgument(next).kind == Argument::List)
      return statement.getArgument(next++).elements;
    return {};
  };
  std::vector<Argument> results = takeList();
  std::string_view name = statement.getArgument(next++).text;
  std::vector<Argument> arguments = takeList();

  auto found = module.functions.find(name);
  if (found == module.functions.end() || !found->second.body)
    reject("the function '", name, "' is not defined");
  const Function &callee = found->second;
  if (std::ranges::count(frames, &callee, &Frame::function))
    reject("recursion is not implemented");

  // The callee works on the caller's own variables.
  Scope scope;
  auto bind = [&](const std::vector<Variable> &formal,
                  const std::vector<Argument> &actual) {
    if (formal.size() != actual.size())
      reject("the call does not match '", name, "'");
    for (size_t i = 0; i < formal.size(); ++i)
      scope.symbols[formal[i].name] = lookUp(actual[i].text);
  };
  bind(callee.results, results);
  bind(callee.parameters, arguments);
  decodeBody(callee, std::move(scope));
}

Symbol Decoder::makeSymbol(Space space, Extent extent) {
  return {builder.getConstant(extent.offset, 8), space, extent};
}

/// Leaves a gap, and gives no more alignment than was asked for.
size_t Decoder::placeShared(size_t alignment) const {
  Extent last = kernel.sharedVariables.empty() ? Extent{0, 0}
                                               : kernel.sharedVariables.back();
  return alignTo(last.offset + last.bytes + 256, 2 * alignment) + alignment;
}

Symbol Decoder::allocate(const Variable &variable) {
  if (variable.space == Space::Global)
    reject("a global variable in a function is not implemented");
  if (variable.space != Space::Shared) {
    // The parameters of calls are in local memory too.
    size_t offset = alignTo(kernel.localBytes, variable.alignment);
    kernel.localBytes = offset + variable.bytes;
    return makeSymbol(Space::Local, {offset, variable.bytes});
  }
  if (!variable.bytes) {
    dynamicSharedAlignment =
        std::max(dynamicSharedAlignment, variable.alignment);
    return {readDynamicSharedAddress(builder), Space::Shared};
  }
  auto [entry, isNew] = sharedVariables.try_emplace(
      variable.name.data(),
      Extent{placeShared(variable.alignment), variable.bytes});
  if (isNew) {
    kernel.sharedVariables.push_back(entry->second);
    kernel.staticSharedBytes =
        alignTo(kernel.staticSharedBytes, variable.alignment) + variable.bytes;
  }
  return makeSymbol(Space::Shared, entry->second);
}

Builder::Label Decoder::getLabel(std::string_view name) {
  auto [entry, isNew] = frames.back().labels.try_emplace(name);
  if (isNew)
    entry->second = builder.makeLabel();
  return entry->second;
}

Symbol Decoder::lookUp(std::string_view name) {
  std::string_view stem =
      name.substr(0, name.find_last_not_of("0123456789") + 1);
  size_t index = SIZE_MAX;
  std::from_chars(name.data() + stem.size(), name.data() + name.size(), index);

  const std::vector<Scope> &scopes = frames.back().scopes;
  for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope) {
    if (auto range = scope->ranges.find(stem);
        range != scope->ranges.end() && index < range->second.size())
      return {range->second[index]};
    if (auto found = scope->symbols.find(name); found != scope->symbols.end())
      return found->second;
  }
  if (auto found = module.variables.find(name);
      found != module.variables.end()) {
    if (found->second.variable.space != Space::Global)
      return allocate(found->second.variable);
    return {readGlobalAddress(builder, found->second.offset), Space::Global};
  }
  if (std::optional<Value> value = readSpecialRegister(builder, name))
    return {*value};
  reject("unknown name '", name, "'");
}

Kernel shardc::ptx::decodeKernel(const Module &module, std::string_view name) {
  Kernel kernel;
  kernel.name = name;
  kernel.moduleText = module.text;
  Decoder decoder(module, kernel);
  try {
    decoder.decodeEntry(module.functions.at(name));
  } catch (const Fault &fault) {
    reject("kernel ", name, ", ",
           describePosition(module.text, decoder.getPosition()), ": ",
           fault.what());
  }
  return kernel;
}
