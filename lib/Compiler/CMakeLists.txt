# Enough to partition a module, without code generation.
shardc_library(ShardcRegistration Pipelines.cpp Registration.cpp
  LINK ShardcLinalgToNN ShardcStablehloToNN ShardcSPMDTransforms)

shardc_library(ShardcCompiler CompilePipeline.cpp Compiler.cpp Diagnostics.cpp
  LINK ShardcRegistration ShardcTarget)
add_library(shardc::compiler ALIAS ShardcCompiler)
set_target_properties(ShardcCompiler PROPERTIES EXPORT_NAME compiler)
