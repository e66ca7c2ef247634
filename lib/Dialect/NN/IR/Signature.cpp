//===- Signature.cpp - What a module takes and gives ----------------------===//

#include "shardc/Dialect/NN/IR/Signature.h"

#include "SignatureIndex.h"
#include "shardc/Dialect/NN/IR/Dtypes.h"
#include "shardc/Dialect/NN/IR/NNOps.h"
#include "shardc/Dialect/NN/IR/Optimizer.h"
#include "shardc/Dialect/NN/IR/Quantized.h"
#include "shardc/Dialect/NN/IR/Reassociation.h"

#include "mlir/IR/Builders.h"
#include "llvm/ADT/StringSwitch.h"

using namespace shardc;
using namespace shardc::nn;

std::optional<ArgumentRole> nn::getRoleOfAttribute(StringRef name) {
  return llvm::StringSwitch<std::optional<ArgumentRole>>(name)
      .Case(kNameAttrName, ArgumentRole::Input)
      .Case("nn.parameter", ArgumentRole::Parameter)
      .Case("nn.buffer", ArgumentRole::Buffer)
      .Case("nn.state", ArgumentRole::State)
      .Default(std::nullopt);
}

/// The attribute that gives an argument its role and its name.
static std::optional<NamedAttribute>
findNaming(ArrayRef<NamedAttribute> attrs) {
  for (NamedAttribute attr : attrs)
    if (getRoleOfAttribute(attr.getName()))
      return attr;
  return std::nullopt;
}

static std::optional<NamedAttribute> findNaming(func::FuncOp function,
                                                unsigned argument) {
  return findNaming(function_interface_impl::getArgAttrs(function, argument));
}

const SignatureIndex &SignatureIndexCache::get(ArrayAttr attrs) {
  std::lock_guard lock(mutex);
  std::unique_ptr<SignatureIndex> &index = indices[attrs];
  if (index)
    return *index;
  index = std::make_unique<SignatureIndex>();
  unsigned ordinal = 0;
  for (auto [number, own] :
       llvm::enumerate(attrs.getAsRange<DictionaryAttr>())) {
    std::optional<NamedAttribute> naming = findNaming(own.getValue());
    ArgumentRole role =
        naming ? *getRoleOfAttribute(naming->getName()) : ArgumentRole::Input;
    if (role != ArgumentRole::Input)
      index->updatable.try_emplace(naming->getValue(), number);
    index->ordinals.push_back(ordinal);
    ordinal += role == ArgumentRole::Input && !own.contains(kUpdatesAttrName);
  }
  return *index;
}

static const SignatureIndex &getIndex(ArrayAttr attrs) {
  return attrs.getContext()
      ->getOrLoadDialect<NNDialect>()
      ->getRegisteredInterface<SignatureIndexCache>()
      ->get(attrs);
}

/// How many inputs, or outputs, come before an argument or a result.
static unsigned getOrdinal(ArrayAttr attrs, unsigned number) {
  return attrs ? getIndex(attrs).ordinals[number] : number;
}

ArgumentRole nn::getRole(func::FuncOp function, unsigned argument) {
  std::optional<NamedAttribute> naming = findNaming(function, argument);
  return naming ? *getRoleOfAttribute(naming->getName()) : ArgumentRole::Input;
}

std::string nn::getArgumentName(func::FuncOp function, unsigned argument) {
  if (std::optional<NamedAttribute> naming = findNaming(function, argument))
    return cast<StringAttr>(naming->getValue()).str();
  return "arg" +
         std::to_string(getOrdinal(function.getArgAttrsAttr(), argument));
}

StringAttr nn::getGivenSymbol(func::FuncOp function, unsigned argument) {
  return function.getArgAttrOfType<StringAttr>(argument, kSymbolAttrName);
}

std::optional<unsigned> nn::getUpdatedArgument(func::FuncOp function,
                                               unsigned result) {
  Attribute name = function.getResultAttr(result, kUpdatesAttrName);
  if (!name || !function.getArgAttrsAttr())
    return std::nullopt;
  const SignatureIndex &index = getIndex(function.getArgAttrsAttr());
  auto argument = index.updatable.find(name);
  if (argument == index.updatable.end())
    return std::nullopt;
  return argument->second;
}

std::optional<unsigned> nn::getDifferentiatedArgument(func::FuncOp function,
                                                      unsigned result) {
  auto index =
      function.getResultAttrOfType<IntegerAttr>(result, kGradientOfAttrName);
  if (!index || index.getValue().uge(function.getNumArguments()))
    return std::nullopt;
  return index.getValue().getZExtValue();
}

std::string nn::getResultName(func::FuncOp function, unsigned result) {
  for (StringRef attrName : {kUpdatesAttrName, kNameAttrName})
    if (auto name = function.getResultAttrOfType<StringAttr>(result, attrName))
      return name.str();
  return "result" +
         std::to_string(getOrdinal(function.getResAttrsAttr(), result));
}

//===----------------------------------------------------------------------===//
// Symbols
//===----------------------------------------------------------------------===//

static std::optional<Interval> readRange(Attribute attr) {
  auto pair = dyn_cast<ArrayAttr>(attr);
  if (!pair || pair.size() != 2 || !llvm::all_of(pair, [](Attribute bound) {
        auto integer = dyn_cast<IntegerAttr>(bound);
        return integer && integer.getType().isSignlessInteger(64);
      }))
    return std::nullopt;
  Interval range{cast<IntegerAttr>(pair[0]).getInt(),
                 cast<IntegerAttr>(pair[1]).getInt()};
  if (range.min < 0 || range.min > range.max)
    return std::nullopt;
  return range;
}

ModuleOp nn::getModule(Operation *op) {
  auto module = dyn_cast<ModuleOp>(op);
  return module ? module : op->getParentOfType<ModuleOp>();
}

bool nn::isPerRank(Operation *op) {
  return getModule(op)->hasAttr(kPerRankAttrName) ||
         op->getParentWithTrait<RunsPerRank>();
}

SymbolRanges nn::getSymbolRanges(Operation *op) {
  ModuleOp module = getModule(op);
  SymbolRanges ranges;
  if (auto symbols = module->getAttrOfType<DictionaryAttr>(kSymbolsAttrName))
    for (NamedAttribute symbol : symbols)
      ranges[symbol.getName()] = *readRange(symbol.getValue());
  return ranges;
}

void nn::declareSymbol(ModuleOp module, StringRef name, Interval range) {
  Builder builder(module);
  NamedAttrList symbols(
      module->getAttrOfType<DictionaryAttr>(kSymbolsAttrName));
  symbols.set(name, builder.getI64ArrayAttr({range.min, range.max}));
  module->setAttr(kSymbolsAttrName, symbols.getDictionary(module.getContext()));
}

std::optional<SymbolSource> nn::matchSymbolSource(const Size &size) {
  if (size.getTerms().size() != 1)
    return std::nullopt;
  const Size::Term &term = size.getTerms().front();
  if (term.atoms.size() != 1 || term.coefficient < 0 ||
      term.atoms[0]->kind != Size::Atom::Kind::Symbol)
    return std::nullopt;
  return SymbolSource{term.atoms[0]->name, term.coefficient,
                      size.getConstantTerm()};
}

//===----------------------------------------------------------------------===//
// Verification
//===----------------------------------------------------------------------===//

static LogicalResult verifyText(Location loc, NamedAttribute attr) {
  auto text = dyn_cast<StringAttr>(attr.getValue());
  if (!text || text.getValue().contains('\0'))
    return emitError(loc) << attr.getName() << " must be a string without NUL";
  return success();
}

LogicalResult NNDialect::verifyOperationAttribute(Operation *op,
                                                  NamedAttribute attr) {
  if (isa<ModuleOp>(op) && attr.getName() == kMetadataAttrName)
    return verifyText(op->getLoc(), attr);
  if (isa<ModuleOp>(op) && attr.getName() == kPerRankAttrName)
    return success();
  if (auto notes = dyn_cast<ArrayAttr>(attr.getValue());
      notes && attr.getName() == kNotesAttrName &&
      llvm::all_of(notes, llvm::IsaPred<NameLoc>))
    return success();
  if (attr.getName() == kInFactorizationAttrName &&
      isa<UnitAttr>(attr.getValue()))
    return success();
  if (attr.getName() == kReassociatesAttrName && isa<ForOp>(op) &&
      isa<UnitAttr>(attr.getValue()))
    return success();
  if (attr.getName() == kCommitsAttrName && isa<arith::CmpFOp>(op) &&
      op->getResultTypes().front() ==
          RankedTensorType::get({}, Builder(op).getI1Type()))
    return success();
  if (isa<ModuleOp>(op) && attr.getName() == kOptimizerAttrName) {
    if (isa<OptimizerAttr>(attr.getValue()))
      return success();
    return emitError(op->getLoc(),
                     "nn.optimizer must look like #nn.optimizer<adamw>");
  }
  if (isa<ModuleOp>(op) && attr.getName() == kComputeDtypeAttrName) {
    auto dtype = dyn_cast<TypeAttr>(attr.getValue());
    if (dtype && isa<BFloat16Type, Float16Type>(dtype.getValue()))
      return success();
    return emitError(op->getLoc())
           << "the compute dtype must be bf16 or f16, not " << attr.getValue();
  }
  if (!isa<ModuleOp>(op) || attr.getName() != kSymbolsAttrName)
    return op->emitOpError() << "cannot have the attribute " << attr.getName();

  auto symbols = dyn_cast<DictionaryAttr>(attr.getValue());
  if (!symbols)
    return op->emitError("nn.symbols must look like {batch = [1, 8]}");
  for (NamedAttribute symbol : symbols) {
    if (!readRange(symbol.getValue()))
      return op->emitError()
             << "symbol " << symbol.getName()
             << " needs a range [min, max] with 0 <= min <= max";
    if (symbol.getName().strref().starts_with(kRankSymbolPrefix) &&
        !isPerRank(op))
      return op->emitError() << "symbol " << symbol.getName()
                             << " has a name that is kept for mesh axes";
  }
  return success();
}

static LogicalResult verifyAliases(func::FuncOp function, unsigned argument,
                                   NamedAttribute attr) {
  auto aliases = dyn_cast<ArrayAttr>(attr.getValue());
  if (!aliases || getRole(function, argument) == ArgumentRole::Input)
    return function.emitError()
           << "argument " << argument << " has " << attr.getName()
           << ", which must be a list of names, on a weight";
  return success(llvm::all_of(aliases, [&](Attribute alias) {
    return succeeded(verifyText(function.getLoc(), {attr.getName(), alias}));
  }));
}

static LogicalResult verifyGivenSymbol(func::FuncOp function, unsigned argument,
                                       NamedAttribute attr) {
  Type scalar = RankedTensorType::get({}, Builder(function).getI64Type());
  if (function.getArgumentTypes()[argument] != scalar ||
      getRole(function, argument) != ArgumentRole::Input)
    return function.emitError()
           << "argument " << argument << " has " << attr.getName()
           << ", so it must be an input of type " << scalar;
  return verifyText(function.getLoc(), attr);
}

static LogicalResult verifyGroup(func::FuncOp function, unsigned argument,
                                 NamedAttribute attr) {
  auto group = dyn_cast<IntegerAttr>(attr.getValue());
  if (group && !group.getValue().isNegative() &&
      getRole(function, argument) == ArgumentRole::Parameter)
    return success();
  return function.emitError()
         << "argument " << argument << " has " << attr.getName()
         << ", which must be an index from 0 on, on an nn.parameter";
}

static LogicalResult verifyDtype(func::FuncOp function, Type type,
                                 NamedAttribute attr) {
  if (findDtype(type, Builder(function).getDictionaryAttr(attr)))
    return success();
  return function.emitError()
         << attr.getName() << " is " << attr.getValue()
         << ", which is no dtype that " << type << " can hold";
}

LogicalResult NNDialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                  unsigned argument,
                                                  NamedAttribute attr) {
  auto function = dyn_cast<func::FuncOp>(op);
  if (function && attr.getName() == kRequiresGradAttrName &&
      isa<UnitAttr>(attr.getValue()))
    return success();
  if (function && attr.getName() == kDtypeAttrName)
    return verifyDtype(function, function.getArgumentTypes()[argument], attr);
  if (function && (attr.getName() == kQuantizedAttrName ||
                   attr.getName() == kGroupsColumnsAttrName))
    return verifyQuantized(function, argument, attr);
  if (function && attr.getName() == kAliasesAttrName)
    return verifyAliases(function, argument, attr);
  if (function && attr.getName() == kGroupAttrName)
    return verifyGroup(function, argument, attr);
  if (function && attr.getName() == kSymbolAttrName)
    return verifyGivenSymbol(function, argument, attr);
  if (!function || !getRoleOfAttribute(attr.getName()))
    return op->emitError() << "argument " << argument
                           << " cannot have the attribute " << attr.getName();
  if (StringAttr first = findNaming(function, argument)->getName();
      first != attr.getName())
    return op->emitError() << "argument " << argument << " cannot have both "
                           << first << " and " << attr.getName();
  return verifyText(op->getLoc(), attr);
}

LogicalResult NNDialect::verifyRegionResultAttribute(Operation *op, unsigned,
                                                     unsigned result,
                                                     NamedAttribute attr) {
  auto function = dyn_cast<func::FuncOp>(op);
  if (function && attr.getName() == kNameAttrName)
    return verifyText(op->getLoc(), attr);
  if (function && attr.getName() == kDtypeAttrName)
    return verifyDtype(function, function.getResultTypes()[result], attr);
  if (function && attr.getName() == kGradientOfAttrName) {
    if (!getDifferentiatedArgument(function, result))
      return op->emitError()
             << "result " << result << " is the gradient of " << attr.getValue()
             << ", which is not the index of an argument";
    return success();
  }
  if (!function || attr.getName() != kUpdatesAttrName)
    return op->emitError() << "result " << result
                           << " cannot have the attribute " << attr.getName();

  std::optional<unsigned> argument = getUpdatedArgument(function, result);
  if (!argument)
    return op->emitError() << "result " << result << " updates "
                           << attr.getValue()
                           << ", which is no weight among its arguments";
  Type type = function.getArgumentTypes()[*argument];
  if (function.getResultTypes()[result] != type)
    return op->emitError() << "result " << result << " updates "
                           << attr.getValue() << ", so its type must be "
                           << type;
  return success();
}
