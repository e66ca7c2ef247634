# The target `standalone` fills the folder of that name with the tools, the
# runtime and all that they load, for wheels and for the self-test. It links the
# ordinary build's objects again, and is no part of `all`.

find_package(Threads REQUIRED)
find_package(nlohmann_json 3 REQUIRED)
set(standalone ${PROJECT_BINARY_DIR}/standalone)

add_custom_target(standalone
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${standalone}
          -DLIBDEVICE=$<$<BOOL:${SHARDC_CUDA}>:${CUDA_LIBDEVICE}>
          -P ${PROJECT_SOURCE_DIR}/cmake/CopyDependencies.cmake
  VERBATIM)
install(DIRECTORY ${standalone}/ DESTINATION . USE_SOURCE_PERMISSIONS
  COMPONENT standalone EXCLUDE_FROM_ALL)

# Puts `target` in the folder, and links it with the libraries that follow.
function(shardc_add_to_standalone target)
  target_link_libraries(${target} PRIVATE ${ARGN})
  # DT_RPATH, unlike DT_RUNPATH, also serves the libraries of the libraries.
  target_link_options(${target} PRIVATE
    -fuse-ld=lld LINKER:--disable-new-dtags,--gc-sections,--strip-all)
  set_target_properties(${target} PROPERTIES
    EXCLUDE_FROM_ALL ON LINKER_LANGUAGE CXX
    RUNTIME_OUTPUT_DIRECTORY ${standalone}/bin
    LIBRARY_OUTPUT_DIRECTORY ${standalone}/lib
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/../lib)
  add_dependencies(standalone ${target})
endfunction()

# The same for a copy of `target`, made from its objects.
function(shardc_relink target)
  set(copy ${target}-standalone)
  get_target_property(type ${target} TYPE)
  if(type STREQUAL "EXECUTABLE")
    add_executable(${copy} $<TARGET_OBJECTS:${target}>)
  else()
    add_library(${copy} SHARED $<TARGET_OBJECTS:${target}>)
    get_target_property(version ${target} SOVERSION)
    set_target_properties(${copy} PROPERTIES SOVERSION ${version})
  endif()
  set_target_properties(${copy} PROPERTIES OUTPUT_NAME ${target})
  target_link_options(${copy} PRIVATE $<TARGET_PROPERTY:${target},LINK_OPTIONS>)
  add_dependencies(${copy} ${target})
  shardc_add_to_standalone(${copy} ${ARGN})
endfunction()

foreach(target shardrt shardgen shard-run)
  get_target_property(links ${target} LINK_LIBRARIES)
  shardc_relink(${target} ${links})
endforeach()

# The compiler's tools share one library, which has as much of shardc, MLIR and
# LLVM as they use. The system's libMLIR and libLLVM have everything, and need Z3
# and ICU. LLVM's CMake targets always link those two, so the archives go by file.
set(tools ${SHARDC_COMPILER_TOOLS})
list(TRANSFORM tools REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
set(imports ${PROJECT_BINARY_DIR}/ToolImports.ld)
add_custom_command(OUTPUT ${imports}
  COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=${objects}" -DSCRIPT=${imports}
          -P ${PROJECT_SOURCE_DIR}/cmake/ListImports.cmake
  DEPENDS ${tools} ${PROJECT_SOURCE_DIR}/cmake/ListImports.cmake
  VERBATIM)
add_library(shardc-compiler SHARED ${PROJECT_SOURCE_DIR}/tools/WithoutPolly.cpp ${imports})
target_include_directories(shardc-compiler SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_options(shardc-compiler PRIVATE ${imports} LINKER:--undefined-version)
set_target_properties(shardc-compiler PROPERTIES LINK_DEPENDS ${imports})

shardc_list_static_libraries(archives ${tools})
list(TRANSFORM archives REPLACE ".+" "$<TARGET_FILE:\\0>")
file(GLOB llvm_archives ${LLVM_LIBRARY_DIR}/libMLIR*.a
  ${LLVM_LIBRARY_DIR}/libLLVM*.a ${LLVM_LIBRARY_DIR}/liblld*.a)
list(FILTER llvm_archives EXCLUDE REGEX "(Test|TableGen|Tblgen|Fuzz|CAPI)[^/]*$")
shardc_add_to_standalone(shardc-compiler
  ${archives} ${llvm_archives} ZLIB::ZLIB zstd::libzstd_shared)
foreach(tool ${tools})
  shardc_relink(${tool} shardc-compiler)
endforeach()
