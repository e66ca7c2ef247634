# SHARDC_SANITIZE builds everything under sanitizers, for `./dev sanitize`.

set(SHARDC_SANITIZE "" CACHE STRING "The argument of -fsanitize, such as address,undefined")
if(SHARDC_SANITIZE)
  add_compile_options(-fsanitize=${SHARDC_SANITIZE} -fno-sanitize-recover=all -gline-tables-only)
  add_link_options(-fsanitize=${SHARDC_SANITIZE})
endif()

# Such a build is made afresh for one run, so parsing headers is much of its cost.
function(shardc_precompile_if_sanitized target)
  if(SHARDC_SANITIZE)
    target_precompile_headers(${target} PRIVATE
      <algorithm> <chrono> <filesystem> <functional> <future> <map> <span> <thread> ${ARGN})
  endif()
endfunction()
