# The transports' tests meet in the same way.
add_library(ShardRunRendezvous STATIC Rendezvous.cpp)
target_include_directories(ShardRunRendezvous PUBLIC .)
target_link_libraries(ShardRunRendezvous PRIVATE ShardrtFiles)

add_executable(shard-run Call.cpp Check.cpp Options.cpp shard-run.cpp)
target_link_libraries(shard-run PRIVATE shardrt ShardrtFiles ShardRunRendezvous)
