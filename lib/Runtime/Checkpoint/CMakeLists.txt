find_package(ZLIB REQUIRED)

add_library(ShardrtCheckpoint STATIC
  Checkpoint.cpp
  CheckpointFolder.cpp
  CheckpointRules.cpp
  Gguf.cpp
  GgufBlocks.cpp
  Groups.cpp
  LoadPlan.cpp
  Manifest.cpp
  RankFile.cpp
  ResumePlan.cpp
  RowConverter.cpp
  Safetensors.cpp
  StoredWeight.cpp
  TensorFile.cpp)
target_link_libraries(ShardrtCheckpoint
  PUBLIC ShardrtProgram
  PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB)
# These parse JSON, which is much code that runs little.
set_source_files_properties(
  Checkpoint.cpp CheckpointRules.cpp Gguf.cpp Safetensors.cpp
  PROPERTIES COMPILE_OPTIONS -Os)
# These wait for the disk.
set_source_files_properties(
  CheckpointFolder.cpp Manifest.cpp RankFile.cpp ResumePlan.cpp
  PROPERTIES COMPILE_OPTIONS -Os)
# Every processor must quantize alike, so none may fuse a product with a sum.
set_source_files_properties(Groups.cpp
  PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
