shardc_tablegen(Conversion/Passes.td
  Passes.h.inc "-gen-pass-decls -name Conversion")

shardc_library(ShardcConversionCommon
  Common/Gradients.cpp
  Common/Signless.cpp
  Common/SizeArithmetic.cpp
  Common/Views.cpp
  LINK ShardcNNDialect)

shardc_library(ShardcLinalgToNN
  LinalgToNN/Arithmetic.cpp
  LinalgToNN/Bodies.cpp
  LinalgToNN/Constants.cpp
  LinalgToNN/ControlFlow.cpp
  LinalgToNN/Converter.cpp
  LinalgToNN/Convolutions.cpp
  LinalgToNN/Draft.cpp
  LinalgToNN/Indexing.cpp
  LinalgToNN/LinalgToNN.cpp
  LinalgToNN/LoopSpace.cpp
  LinalgToNN/RealSizes.cpp
  LinalgToNN/SizeSolver.cpp
  LinalgToNN/StructuredOps.cpp
  LinalgToNN/TMTensorOps.cpp
  LinalgToNN/TensorOps.cpp
  LINK ShardcConversionCommon ShardcSPMDDialect ShardcTMTensorDialect)

shardc_library(ShardcStablehloToNN
  StablehloToNN/Bits.cpp
  StablehloToNN/ControlFlow.cpp
  StablehloToNN/Converters.cpp
  StablehloToNN/Elementwise.cpp
  StablehloToNN/ExpandComposites.cpp
  StablehloToNN/HloBuilder.cpp
  StablehloToNN/Products.cpp
  StablehloToNN/Random.cpp
  StablehloToNN/Reductions.cpp
  StablehloToNN/RegionConverter.cpp
  StablehloToNN/Shapes.cpp
  StablehloToNN/SizeEvaluator.cpp
  StablehloToNN/SourceOp.cpp
  StablehloToNN/SpecialFunctions.cpp
  StablehloToNN/StablehloToNN.cpp
  StablehloToNN/Symbols.cpp
  StablehloToNN/Tuples.cpp

  # Indexing and windows
  StablehloToNN/Convolution.cpp
  StablehloToNN/Gather.cpp
  StablehloToNN/LinearAlgebra.cpp
  StablehloToNN/Matrices.cpp
  StablehloToNN/OperandChecks.cpp
  StablehloToNN/Pad.cpp
  StablehloToNN/Pooling.cpp
  StablehloToNN/ReduceWindow.cpp
  StablehloToNN/Scatter.cpp
  StablehloToNN/SelectAndScatter.cpp
  StablehloToNN/Slices.cpp
  StablehloToNN/Sort.cpp
  StablehloToNN/Windows.cpp

  # Shardings and collectives
  StablehloToNN/Shardings/Collectives.cpp
  StablehloToNN/Shardings/DeviceTables.cpp
  StablehloToNN/Shardings/Gspmd.cpp
  StablehloToNN/Shardings/MeshResolver.cpp
  StablehloToNN/Shardings/ResolveShardings.cpp
  StablehloToNN/Shardings/Shardings.cpp
  LINK ShardcConversionCommon ShardcSPMDDialect ShardcStablehloDialect)
