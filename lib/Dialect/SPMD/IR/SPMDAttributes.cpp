//===- SPMDAttributes.cpp - Attributes of the spmd dialect ----------------===//

#include "shardc/Dialect/SPMD/IR/SPMDAttributes.h"

#include "mlir/IR/Builders.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace shardc;
using namespace shardc::spmd;

using Delimiter = AsmParser::Delimiter;

#include "shardc/Dialect/SPMD/IR/SPMDEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "shardc/Dialect/SPMD/IR/SPMDAttributes.cpp.inc"

void SPMDDialect::registerAttributes() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "shardc/Dialect/SPMD/IR/SPMDAttributes.cpp.inc"
      >();
}

template <typename Range>
static void printList(AsmPrinter &printer, char open, const Range &elements,
                      char close) {
  printer.getStream() << open;
  llvm::interleaveComma(elements, printer.getStream());
  printer.getStream() << close;
}

/// Parses the size or the stride of an axis. `product` collects them all, and
/// must stay within the limit on ranks.
static ParseResult parseRankCount(AsmParser &parser, int64_t &count,
                                  int64_t &product) {
  SMLoc loc = parser.getCurrentLocation();
  if (parser.parseInteger(count))
    return failure();
  if (count < 1)
    return parser.emitError(loc, "expected a positive number of ranks");
  if (count > Mesh::kMaxRanks / product)
    return parser.emitError(loc)
           << "a mesh may have at most " << Mesh::kMaxRanks << " ranks";
  product *= count;
  return success();
}

static ParseResult parseCombiner(AsmParser &parser, Combiner &combiner) {
  FailureOr<Combiner> parsed = FieldParser<Combiner>::parse(parser);
  combiner = parsed.value_or(Combiner::Sum);
  return failure(failed(parsed));
}

//===----------------------------------------------------------------------===//
// MeshAttr
//===----------------------------------------------------------------------===//

Attribute MeshAttr::parse(AsmParser &parser, Type) {
  Mesh mesh;
  int64_t ranks = 1;
  auto parseAxis = [&]() -> ParseResult {
    SMLoc loc = parser.getCurrentLocation();
    StringRef name;
    int64_t size;
    if (parser.parseKeyword(&name) || parser.parseEqual() ||
        parseRankCount(parser, size, ranks))
      return failure();
    if (mesh.findAxis(name))
      return parser.emitError(loc)
             << "two mesh axes are named '" << name << "'";
    mesh.axes.push_back({name.str(), size});
    return success();
  };
  if (parser.parseCommaSeparatedList(Delimiter::LessGreater, parseAxis))
    return {};
  return get(parser.getContext(), mesh.axes);
}

void MeshAttr::print(AsmPrinter &printer) const {
  auto format = [](const Axis &axis) {
    return axis.name + " = " + std::to_string(axis.size);
  };
  printList(printer, '<', llvm::map_range(getAxes(), format), '>');
}

//===----------------------------------------------------------------------===//
// PlacementAttr
//===----------------------------------------------------------------------===//

static ParseResult parsePlacement(AsmParser &parser, Placement &placement) {
  if (succeeded(parser.parseOptionalKeyword("replicate")))
    return success();
  if (succeeded(parser.parseOptionalQuestion())) {
    placement.kind = Placement::Kind::Open;
    return success();
  }
  if (succeeded(parser.parseOptionalKeyword("shard"))) {
    placement.kind = Placement::Kind::Shard;
    return failure(parser.parseLParen() || parser.parseInteger(placement.dim) ||
                   parser.parseRParen());
  }
  if (failed(parser.parseOptionalKeyword("partial")))
    return parser.emitError(parser.getCurrentLocation())
           << "expected replicate, shard(dim) or partial(combiner)";
  placement.kind = Placement::Kind::Partial;
  if (failed(parser.parseOptionalLParen()))
    return success();
  return failure(parseCombiner(parser, placement.combiner) ||
                 parser.parseRParen());
}

Attribute PlacementAttr::parse(AsmParser &parser, Type) {
  Placements placements;
  if (parser.parseCommaSeparatedList(Delimiter::LessGreater, [&] {
        return parsePlacement(parser, placements.emplace_back());
      }))
    return {};
  return get(parser.getContext(), placements);
}

void PlacementAttr::print(AsmPrinter &printer) const {
  printList(printer, '<', getValue(), '>');
}

//===----------------------------------------------------------------------===//
// LayoutAttr and ShardingAttr
//===----------------------------------------------------------------------===//

namespace {
/// Parses one layout, in which no axis may appear twice.
class LayoutParser {
public:
  explicit LayoutParser(AsmParser &parser) : parser(parser) {}

  ParseResult parse(Layout &layout) {
    if (parser.parseCommaSeparatedList(Delimiter::Square, [&] {
          return parseDim(layout.dims.emplace_back());
        }))
      return failure();

    SMLoc loc = parser.getCurrentLocation();
    StringRef keyword;
    if (failed(parser.parseOptionalKeyword(&keyword)))
      return success();
    std::optional<Combiner> combiner = nn::symbolizeCombiner(keyword);
    if (!combiner)
      return parser.emitError(loc, "expected sum, avg, max, min or prod");
    Axes axes;
    if (parseAxes(Delimiter::LessGreater, axes))
      return failure();
    layout.partial = {axes, *combiner};
    return success();
  }

private:
  ParseResult parseDim(DimLayout &dim) {
    do {
      SMLoc loc = parser.getCurrentLocation();
      FailureOr<Size> size = nn::parseSize(parser);
      Axes axes;
      if (failed(size) || parseAxes(Delimiter::OptionalLessGreater, axes))
        return failure();
      if ((size->isConstant() ? size->getConstantTerm()
                              : size->getTerms().front().coefficient) < 0)
        return parser.emitError(loc, "a factor cannot be negative");
      dim = dim * DimLayout(*size, axes);
    } while (succeeded(parser.parseOptionalKeyword("x")));
    return success();
  }

  ParseResult parseAxes(Delimiter delimiter, Axes &axes) {
    return parser.parseCommaSeparatedList(delimiter, [&]() -> ParseResult {
      SMLoc loc = parser.getCurrentLocation();
      StringRef name;
      Axis axis;
      if (parser.parseKeyword(&name) || parser.parseColon() ||
          parseRankCount(parser, axis.size, ranks))
        return failure();
      if (int64_t period = axis.size;
          succeeded(parser.parseOptionalSlash()) &&
          parseRankCount(parser, axis.stride, period))
        return failure();
      axis.name = name;
      if (overlaps(axis, seen))
        return parser.emitError(loc) << "axis '" << name << "' is used twice";
      seen.push_back(axis);
      axes.push_back(axis);
      return success();
    });
  }

  AsmParser &parser;
  Axes seen;
  int64_t ranks = 1;
};
} // namespace

Attribute LayoutAttr::parse(AsmParser &parser, Type) {
  Layout layout;
  if (parser.parseLess() || LayoutParser(parser).parse(layout) ||
      parser.parseGreater())
    return {};
  return get(parser.getContext(), layout);
}

void LayoutAttr::print(AsmPrinter &printer) const {
  printer.getStream() << '<' << getValue() << '>';
}

Attribute ShardingAttr::parse(AsmParser &parser, Type) {
  auto parseList = [&](Layouts &layouts) {
    return parser.parseCommaSeparatedList(Delimiter::Paren, [&] {
      return LayoutParser(parser).parse(layouts.emplace_back());
    });
  };
  Layouts operands, results;
  if (parser.parseLess() || parseList(operands) || parser.parseArrow() ||
      parseList(results) || parser.parseGreater())
    return {};
  return get(parser.getContext(), operands, results);
}

void ShardingAttr::print(AsmPrinter &printer) const {
  printer << '<';
  printList(printer, '(', getOperands(), ')');
  printer << " -> ";
  printList(printer, '(', getResults(), ')');
  printer << '>';
}
