add_subdirectory(Format)
add_subdirectory(Runtime)
add_subdirectory(Explain)
if(NOT SHARDC_BUILD_COMPILER)
  return()
endif()

add_subdirectory(Support)
add_subdirectory(Dialect/NN)
add_subdirectory(Dialect/SPMD)
add_subdirectory(Dialect/Exec)
add_subdirectory(Codegen)

shardc_library(ShardcRegistration Registration.cpp LINK ShardcSPMDTransforms)
