# SHARDC_SANITIZE builds everything under sanitizers, for `./dev sanitize`.

set(SHARDC_SANITIZE "" CACHE STRING "The argument of -fsanitize, such as address,undefined")
if(SHARDC_SANITIZE)
  add_compile_options(-fsanitize=${SHARDC_SANITIZE} -fno-sanitize-recover=all -gline-tables-only)
  add_link_options(-fsanitize=${SHARDC_SANITIZE})
  # Most of such a build is the same templates instrumented in file after file.
  set(CMAKE_UNITY_BUILD ON)
endif()
