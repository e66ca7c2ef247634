# Strict stand-ins for NVIDIA's libraries; see docs/stand-ins.md.

set(SHARDC_STAND_IN_DIR ${PROJECT_BINARY_DIR}/test/stand-ins
  CACHE INTERNAL "The folder that holds the stand-ins")

add_custom_target(StandIns)

# Builds the shared library `target`, which is found under the name `file`.
# That name is only a link, and not the soname: else the dynamic linker would
# hand the stand-in to PyTorch, which needs the real library in the same process.
function(shardc_stand_in target file)
  add_library(${target} SHARED ${ARGN})
  set_target_properties(${target} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${SHARDC_STAND_IN_DIR})
  target_compile_options(${target} PRIVATE -O2)
  target_link_options(${target} PRIVATE LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR}/test)
  target_link_libraries(${target} PUBLIC ShardcCudaHeaders)
  add_custom_command(TARGET ${target} POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E create_symlink
            $<TARGET_FILE_NAME:${target}> ${SHARDC_STAND_IN_DIR}/${file})
  add_dependencies(StandIns ${target})
endfunction()

# The standard library's headers take most of a small file's time to compile.
function(shardc_precompile_standard_headers target)
  target_precompile_headers(${target} PRIVATE
    <algorithm> <chrono> <cmath> <functional> <map> <memory> <optional> <random>
    <span> <sstream> <unordered_map> <vector> ${ARGN})
endfunction()

add_subdirectory(Ptx)
add_subdirectory(Driver)
add_subdirectory(Nccl)
add_subdirectory(CublasLt)
add_subdirectory(Cusolver)
add_subdirectory(DriverTests)
