find_package(GTest REQUIRED)
include(GoogleTest)

if(SHARDC_CUDA)
  add_subdirectory(StandIns)
endif()
add_subdirectory(Runtime)
add_subdirectory(Generation)
add_subdirectory(Fuzz)

if(SHARDC_BUILD_COMPILER)
  # Where pytest looks for it.
  file(REMOVE ${CMAKE_CURRENT_BINARY_DIR}/ptxas)
  if(SHARDC_CUDA)
    file(CREATE_LINK ${CUDA_PTXAS} ${CMAKE_CURRENT_BINARY_DIR}/ptxas SYMBOLIC)
  endif()
  configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)
  shardc_executable(CompilerTests
    Compiler/CompilerTest.cpp Dialect/SPMD/LayoutTest.cpp Solver/SolverTest.cpp
    Support/SizeTest.cpp
    LINK ShardcCompiler ShardcSolver GTest::gtest_main)
  set_target_properties(CompilerTests PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  gtest_discover_tests(CompilerTests)
endif()
