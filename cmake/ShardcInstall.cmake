# `cmake --install`, in the components `runtime` and `compiler`, and the package
# that `find_package(shardc)` finds.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

file(RELATIVE_PATH bin_to_lib
  ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(shard-run PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
install(TARGETS shardrt shard-run EXPORT shardc COMPONENT runtime
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/shardrt TYPE INCLUDE COMPONENT runtime)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/shardc)
install(EXPORT shardc FILE shardcConfig.cmake NAMESPACE shardc::
  DESTINATION ${package} COMPONENT runtime)
write_basic_package_version_file(shardcConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/shardcConfigVersion.cmake
  DESTINATION ${package} COMPONENT runtime)

if(SHARDC_BUILD_COMPILER)
  set_target_properties(shard-compile shard-opt
    PROPERTIES INSTALL_RPATH ${LLVM_LIBRARY_DIR})
  install(TARGETS shard-compile shard-opt COMPONENT compiler)
endif()
