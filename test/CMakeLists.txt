find_package(GTest REQUIRED)
include(GoogleTest)

add_subdirectory(Runtime)

if(SHARDC_BUILD_COMPILER)
  configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)
endif()
