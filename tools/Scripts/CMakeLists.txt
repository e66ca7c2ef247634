# The tools that are Python: only jaxlib reads StableHLO's own syntax, and only
# transformers has the tokenizers and chat templates. Each script finds the
# package in the checkout, or in the prefix.
include(GNUInstallDirs)

function(write_script destination from root)
  file(RELATIVE_PATH ROOT ${from} ${root})
  configure_file(script.in ${destination} @ONLY FILE_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
endfunction()

function(add_script name MODULE)
  write_script(${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${name}
    ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${PROJECT_SOURCE_DIR})
  write_script(${name} ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR}/shardc)
  install(PROGRAMS ${CMAKE_CURRENT_BINARY_DIR}/${name} TYPE BIN COMPONENT compiler)
endfunction()

add_script(shard-import shardc._jax.tool)
add_script(shard-serve shardc._server.tool)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/python DESTINATION ${CMAKE_INSTALL_DATADIR}/shardc
  COMPONENT compiler FILES_MATCHING PATTERN *.py PATTERN __pycache__ EXCLUDE)
