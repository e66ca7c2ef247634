# Completes the standalone FOLDER with the C headers, LIBDEVICE if there is one,
# and the shared libraries that its binaries load.

cmake_minimum_required(VERSION 3.25)

file(COPY ${CMAKE_CURRENT_LIST_DIR}/../include/shardrt DESTINATION ${FOLDER}/include)
if(LIBDEVICE)
  file(MAKE_DIRECTORY ${FOLDER}/share/shardc)
  file(COPY_FILE ${LIBDEVICE} ${FOLDER}/share/shardc/libdevice.10.bc)
endif()

# Copies from an earlier run would be found in place of the system's.
file(GLOB stale ${FOLDER}/lib/*)
list(FILTER stale EXCLUDE REGEX "/libshard[^/]*$")
if(stale)
  file(REMOVE ${stale})
endif()

# Every system has the excluded ones, and Python or PyTorch may need its version.
file(GLOB tools ${FOLDER}/bin/*)
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${tools}
  RESOLVED_DEPENDENCIES_VAR libraries
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|mvec|dl|rt|pthread|gcc_s|stdc\\+\\+|z)\\.so")
list(FILTER libraries EXCLUDE REGEX "/libshard[^/]*$")
foreach(library ${libraries})
  cmake_path(GET library FILENAME name)
  file(COPY_FILE ${library} ${FOLDER}/lib/${name})
endforeach()
