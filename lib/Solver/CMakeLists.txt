# Unlike the compiler's other libraries it has no MLIR, and is fully optimized.
add_library(ShardcSolver STATIC
  Domains.cpp
  Elimination.cpp
  Graph.cpp
  Memory.cpp
  MessagePassing.cpp
  Solver.cpp)
set_target_properties(ShardcSolver PROPERTIES POSITION_INDEPENDENT_CODE ON)
