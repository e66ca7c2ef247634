# `cmake --install`, in the components `runtime`, `compiler` and `development`,
# the package that `find_package(shardc)` finds, and the files of pkg-config.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

file(RELATIVE_PATH bin_to_lib
  ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(shard-run PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
set_target_properties(shardgen PROPERTIES INSTALL_RPATH $ORIGIN)
install(TARGETS shardrt shardgen shard-run EXPORT shardcRuntimeTargets COMPONENT runtime
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/shardrt TYPE INCLUDE COMPONENT runtime)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/shardc)
install(EXPORT shardcRuntimeTargets NAMESPACE shardc::
  DESTINATION ${package} COMPONENT runtime)
configure_file(cmake/shardcConfig.cmake.in shardcConfig.cmake @ONLY)
write_basic_package_version_file(shardcConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES
  ${PROJECT_BINARY_DIR}/shardcConfig.cmake ${PROJECT_BINARY_DIR}/shardcConfigVersion.cmake
  DESTINATION ${package} COMPONENT runtime)

# The paths are relative, so that the prefix can move.
function(shardc_install_pkgconfig library description requires)
  file(RELATIVE_PATH pkgconfig_to_prefix
    ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
  file(RELATIVE_PATH prefix_to_include
    ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(cmake/Library.pc.in ${library}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${library}.pc
    DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT runtime)
endfunction()
shardc_install_pkgconfig(shardrt "The runtime of shardc" "")
shardc_install_pkgconfig(shardgen "The request scheduler of shardc" shardrt)

if(NOT SHARDC_BUILD_COMPILER)
  return()
endif()

set_target_properties(${SHARDC_COMPILER_TOOLS} PROPERTIES INSTALL_RPATH ${LLVM_LIBRARY_DIR})
install(TARGETS ${SHARDC_COMPILER_TOOLS} COMPONENT compiler)

shardc_list_static_libraries(libraries ShardcCompiler)
install(TARGETS ${libraries} ShardcMLIR EXPORT shardcCompilerTargets COMPONENT development
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT shardcCompilerTargets NAMESPACE shardc::
  DESTINATION ${package} COMPONENT development)
install(DIRECTORY include/shardc ${PROJECT_BINARY_DIR}/include/shardc
  TYPE INCLUDE COMPONENT development PATTERN *.d EXCLUDE)
