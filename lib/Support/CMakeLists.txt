shardc_library(ShardcSupport Size.cpp SizeProof.cpp)
shardc_library(ShardcToolFiles ToolFiles.cpp LINK ShardcFormat)
