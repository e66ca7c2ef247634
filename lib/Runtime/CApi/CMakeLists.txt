set(exports ${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
add_library(shardrt SHARED
  Error.cpp
  Gguf.cpp
  Group.cpp
  Instance.cpp
  Job.cpp
  Program.cpp
  Request.cpp)
add_library(shardc::shardrt ALIAS shardrt)
target_include_directories(shardrt
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(shardrt PRIVATE ShardrtSession)
# It may leave a handler for the process's exit, so it cannot be unloaded.
target_link_options(shardrt
  PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
# The library has a size limit, so drop unused code and fold identical code.
include(CheckLinkerFlag)
check_linker_flag(CXX LINKER:--icf=all SHARDC_HAS_ICF)
target_link_options(shardrt
  PRIVATE LINKER:--gc-sections $<$<BOOL:${SHARDC_HAS_ICF}>:LINKER:--icf=all>)
set_target_properties(shardrt PROPERTIES SOVERSION 1 LINK_DEPENDS ${exports})
