shardc_executable(shard-opt shard-opt.cpp
  LINK ShardcCodegenPasses ShardcRegistration ShardcSPMDTransforms
       ShardcToolFiles)
