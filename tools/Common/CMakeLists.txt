add_library(ShardcToolInputs STATIC FileKind.cpp ProtectInputs.cpp)
target_link_libraries(ShardcToolInputs PUBLIC ShardcFormat ShardrtCheckpoint)
target_include_directories(ShardcToolInputs PUBLIC ..)

# These install signal handlers and fork, which only a program may decide to do.
if(SHARDC_BUILD_COMPILER)
  shardc_library(ShardcToolFiles Bytecode.cpp ParserGuard.cpp ToolFiles.cpp
    LINK ShardcFormat ShardcStablehloDialect ShardcToolInputs)
  # `using namespace llvm` would clash with the names of MLIR.
  set_target_properties(ShardcToolFiles PROPERTIES UNITY_BUILD OFF)
endif()
