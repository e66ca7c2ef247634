# Any build compiles these, for the linters. `./dev fuzz` links them to libFuzzer.

function(shardc_fuzzer name source library)
  add_library(${name}-entry OBJECT ${source})
  target_link_libraries(${name}-entry PUBLIC ${library})
  if(SHARDC_SANITIZE MATCHES "fuzzer-no-link")
    add_executable(${name})
    target_link_libraries(${name} PRIVATE ${name}-entry)
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  endif()
endfunction()

shardc_fuzzer(fuzz-gguf FuzzGguf.cpp ShardrtCheckpoint)
shardc_fuzzer(fuzz-program FuzzProgram.cpp "ShardcExplain;ShardrtExecution")
shardc_fuzzer(fuzz-safetensors FuzzSafetensors.cpp ShardrtCheckpoint)
if(SHARDC_BUILD_COMPILER)
  shardc_fuzzer(fuzz-module FuzzModule.cpp ShardcRegistration)
  shardc_use_mlir(fuzz-module-entry)
endif()
