# Checks that LIBRARY is fit to embed: it exports exactly the functions of
# HEADER, needs nothing of LLVM, Python, NVIDIA, MPI or UCC, and is small.

function(capture variable)
  execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE output
                  COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} "${output}" PARENT_SCOPE)
endfunction()

file(READ ${HEADER} header)
string(REGEX MATCHALL "shardrt_[a-z_]+\\(" declared "${header}")
list(TRANSFORM declared REPLACE "\\($" "")
list(SORT declared)
capture(symbols ${NM} --dynamic --defined-only --format=just-symbols ${LIBRARY})
string(REGEX REPLACE "@*SHARDRT_[0-9]+" "" symbols "${symbols}")
string(REGEX MATCHALL "[^\n]+" exported "${symbols}")
list(SORT exported)
if(NOT exported STREQUAL declared)
  message(SEND_ERROR "exports ${exported}, but should export ${declared}")
endif()

capture(dependencies ldd ${LIBRARY})
if(dependencies MATCHES "lib(LLVM|MLIR|python|cuda|cublas|cusolver|nccl|nv|mpi|uc[cpst])")
  message(SEND_ERROR "links ${CMAKE_MATCH_0}")
endif()

capture(ignored ${STRIP} -o libshardrt.stripped ${LIBRARY})
file(SIZE libshardrt.stripped size)
file(REMOVE libshardrt.stripped)
math(EXPR limit "2 << 20")
if(size GREATER_EQUAL limit)
  message(SEND_ERROR "has ${size} bytes stripped, but the limit is ${limit}")
endif()
