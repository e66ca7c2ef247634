add_executable(shard-run Options.cpp shard-run.cpp)
target_link_libraries(shard-run PRIVATE shardrt ShardrtFiles)
