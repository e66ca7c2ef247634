add_library(ShardrtProgram STATIC
  CollectiveList.cpp
  Expressions.cpp
  Fp8Slices.cpp
  Program.cpp
  ReceiverIndex.cpp
  Schedule.cpp
  Sizes.cpp
  StepChecker.cpp
  Traffic.cpp
  Unroller.cpp
  Verifier.cpp)
target_link_libraries(ShardrtProgram
  PUBLIC ShardcFormat ShardrtBase)
shardc_precompile(ShardrtProgram <flatbuffers/flatbuffers.h>)
# The library has a size limit, and only sizes are computed for each call.
target_compile_options(ShardrtProgram PRIVATE -Os)
set_source_files_properties(Expressions.cpp Sizes.cpp
  PROPERTIES COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
