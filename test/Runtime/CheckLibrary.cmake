# Checks that LIBRARY is fit to embed: it exports exactly its functions in
# HEADER and the headers beside that, needs nothing of LLVM, Python, NVIDIA, MPI
# or UCC, and is small.

function(capture variable)
  execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE output
                  COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} "${output}" PARENT_SCOPE)
endfunction()

cmake_path(GET HEADER STEM name)
cmake_path(GET HEADER PARENT_PATH folder)
file(GLOB headers ${folder}/*.h)
capture(header cat ${headers})
string(REGEX MATCHALL "${name}_[a-z_]+\\(" declared "${header}")
list(TRANSFORM declared REPLACE "\\($" "")
list(SORT declared)
capture(symbols ${NM} --dynamic --defined-only --format=just-symbols ${LIBRARY})
string(REGEX REPLACE "@*SHARD[A-Z]+_[0-9]+" "" symbols "${symbols}")
string(REGEX MATCHALL "[^\n]+" exported "${symbols}")
list(SORT exported)
if(NOT exported STREQUAL declared)
  message(SEND_ERROR "exports ${exported}, but should export ${declared}")
endif()

capture(dependencies ldd ${LIBRARY})
if(dependencies MATCHES "lib(LLVM|MLIR|python|cuda|cublas|cusolver|nccl|nv|mpi|uc[cpst])")
  message(SEND_ERROR "links ${CMAKE_MATCH_0}")
endif()

capture(ignored ${STRIP} -o lib${name}.stripped ${LIBRARY})
file(SIZE lib${name}.stripped size)
file(REMOVE lib${name}.stripped)
math(EXPR limit "2 << 20")
if(size GREATER_EQUAL limit)
  message(SEND_ERROR "has ${size} bytes stripped, but the limit is ${limit}")
endif()
