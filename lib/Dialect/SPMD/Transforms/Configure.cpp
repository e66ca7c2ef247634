//===- Configure.cpp - Writes options into a module -----------------------===//

#include "shardc/Dialect/SPMD/IR/Options.h"
#include "shardc/Dialect/SPMD/Transforms/Passes.h"

#include "mlir/IR/Builders.h"

namespace shardc::spmd {
#define GEN_PASS_DEF_CONFIGUREPASS
#include "shardc/Dialect/SPMD/Transforms/Passes.h.inc"
} // namespace shardc::spmd

using namespace shardc;
using namespace shardc::spmd;

/// Text that is nothing else stays a string, for `verifyOptions` to judge.
static Attribute parseValue(StringRef text, Builder &builder) {
  text = text.trim();
  if (int64_t integer; !text.getAsInteger(10, integer))
    return builder.getI64IntegerAttr(integer);
  if (double real; !text.empty() && !text.getAsDouble(real))
    return builder.getF64FloatAttr(real);
  if (text == "true" || text == "false")
    return builder.getBoolAttr(text == "true");
  if (!text.contains('='))
    return builder.getStringAttr(text);

  NamedAttrList entries;
  for (StringRef entry : llvm::split(text, ',')) {
    auto [name, value] = entry.split('=');
    if (name.trim().empty() || value.contains('=') ||
        entries.set(name.trim(), parseValue(value, builder)))
      return builder.getStringAttr(text);
  }
  return builder.getDictionaryAttr(entries);
}

namespace {
struct ConfigurePass : spmd::impl::ConfigurePassBase<ConfigurePass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    Builder builder(module);
    NamedAttrList options(
        module->getAttrOfType<DictionaryAttr>(kOptionsAttrName));
    for (const Option<std::string> *option :
         {&wireFormat, &memoryLimit, &latency, &bandwidth, &bucketBytes,
          &overlap, &strict}) {
      std::string name = option->getArgStr().str();
      llvm::replace(name, '-', '_');
      if (!option->empty())
        options.set(name, parseValue(*option, builder));
    }
    if (options.empty())
      return;
    module->setAttr(kOptionsAttrName, builder.getDictionaryAttr(options));
    if (failed(verifyOptions(module)))
      signalPassFailure();
  }
};
} // namespace
