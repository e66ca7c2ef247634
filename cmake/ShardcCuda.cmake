# Finds the parts of the CUDA toolkit that the build needs, and sets SHARDC_CUDA.
# Nothing links NVIDIA's libraries: the runtime loads them on demand.

set(SHARDC_ENABLE_CUDA AUTO CACHE STRING "Build the CUDA target: ON, OFF or AUTO")

# The toolkit, or NVIDIA's wheels in the checkout's environment.
file(GLOB wheels ${PROJECT_SOURCE_DIR}/.venv/lib/python*/site-packages/nvidia)
list(TRANSFORM wheels APPEND /cu13 OUTPUT_VARIABLE toolkit_wheels)
list(TRANSFORM wheels APPEND /nccl OUTPUT_VARIABLE nccl_wheels)
set(roots ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} /usr/local/cuda
  ${toolkit_wheels} ${nccl_wheels})

set(SHARDC_CUDA OFF)
if(NOT SHARDC_ENABLE_CUDA)
  return()
endif()

# Passes over an older toolkit, and over the part of one that PyTorch brings.
function(shardc_check_cuda_headers result folder)
  file(STRINGS ${folder}/cuda.h line REGEX "^#define CUDA_VERSION ")
  string(REGEX MATCH "[0-9]+" version "${line}")
  if(NOT version GREATER_EQUAL 13000 OR NOT EXISTS ${folder}/crt/host_defines.h)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

find_path(CUDA_INCLUDE_DIR cuda.h HINTS ${roots} PATH_SUFFIXES include
  VALIDATOR shardc_check_cuda_headers)
if(CUDA_INCLUDE_DIR)
  cmake_path(GET CUDA_INCLUDE_DIR PARENT_PATH toolkit)
  list(PREPEND roots ${toolkit})
endif()
find_path(CUBLAS_INCLUDE_DIR cublasLt.h HINTS ${roots} PATH_SUFFIXES include)
find_path(CUSOLVER_INCLUDE_DIR cusolverDn.h HINTS ${roots} PATH_SUFFIXES include)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${roots} PATH_SUFFIXES include)
find_file(CUDA_LIBDEVICE libdevice.10.bc HINTS ${roots} PATH_SUFFIXES nvvm/libdevice)
find_program(CUDA_PTXAS ptxas HINTS ${roots} PATH_SUFFIXES bin)
find_program(CUDA_CLANG clang++-22)

set(missing)
foreach(part CUDA_INCLUDE_DIR CUBLAS_INCLUDE_DIR CUSOLVER_INCLUDE_DIR
             NCCL_INCLUDE_DIR CUDA_LIBDEVICE CUDA_PTXAS CUDA_CLANG)
  if(NOT ${part})
    list(APPEND missing ${part})
  endif()
endforeach()

if(NOT missing)
  set(SHARDC_CUDA ON)
  add_library(ShardcCudaHeaders INTERFACE)
  target_include_directories(ShardcCudaHeaders SYSTEM INTERFACE
    ${CUDA_INCLUDE_DIR} ${CUBLAS_INCLUDE_DIR} ${CUSOLVER_INCLUDE_DIR}
    ${NCCL_INCLUDE_DIR})
elseif(SHARDC_ENABLE_CUDA STREQUAL "AUTO")
  message(STATUS "Building for CPUs only, since these were not found: ${missing}")
else()
  message(FATAL_ERROR "The CUDA target needs ${missing} of CUDA 13. "
    "Set CUDAToolkit_ROOT, or SHARDC_ENABLE_CUDA=OFF.")
endif()

# Compiles each CUDA C++ source NAME.cu to NAME.ptx in the current build folder.
# The sources of `target` get that as a string by including NAME.ptx.inc.
function(shardc_embed_ptx target)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  foreach(source ${ARGN})
    cmake_path(GET source STEM name)
    get_property(options SOURCE ${source} PROPERTY COMPILE_OPTIONS)
    add_custom_command(OUTPUT ${name}.ptx ${name}.ptx.inc
      COMMAND ${CUDA_CLANG} -x cuda -std=c++20 -O2 -Wall -Wextra -S ${options}
              --cuda-device-only --cuda-gpu-arch=sm_80 --cuda-feature=+ptx70
              --cuda-path=none -nocudainc -nocudalib -fno-verbose-asm
              -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/lib/Runtime
              -MD -MF ${name}.ptx.d -o ${name}.ptx
              ${CMAKE_CURRENT_SOURCE_DIR}/${source}
      COMMAND ${CMAKE_COMMAND} -DPTX=${name}.ptx
              -P ${PROJECT_SOURCE_DIR}/cmake/QuotePtx.cmake
      DEPENDS ${source}
      DEPFILE ${name}.ptx.d
      VERBATIM)
    target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name}.ptx.inc)
  endforeach()
endfunction()
