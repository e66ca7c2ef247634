add_subdirectory(shard-run)
if(SHARDC_BUILD_COMPILER)
  add_subdirectory(shard-opt)
endif()
