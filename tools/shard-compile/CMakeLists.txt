shardc_executable(shard-compile shard-compile.cpp
  LINK ShardcCompiler ShardcToolFiles)
