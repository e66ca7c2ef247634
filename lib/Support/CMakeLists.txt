shardc_library(ShardcSupport ParserGuard.cpp Size.cpp SizeProof.cpp)
shardc_library(ShardcToolFiles ToolFiles.cpp LINK ShardcFormat)
