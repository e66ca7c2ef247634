find_package(Threads REQUIRED)
find_package(nlohmann_json 3 REQUIRED)

set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# All that needs no program, so that tests can give it a model of their own.
add_library(ShardgenScheduler STATIC
  Batcher.cpp
  BatcherPlan.cpp
  Mailbox.cpp
  Pacer.cpp
  PagePool.cpp
  Request.cpp
  Scheduler.cpp)
target_include_directories(ShardgenScheduler INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(ShardgenScheduler PUBLIC Threads::Threads)

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
add_library(shardgen SHARED
  CApi.cpp
  DenseModel.cpp
  PagedModel.cpp
  ProgramModel.cpp
  Ranks.cpp)
add_library(shardc::shardgen ALIAS shardgen)
target_link_libraries(shardgen
  PUBLIC shardrt PRIVATE ShardgenScheduler nlohmann_json::nlohmann_json)
target_link_options(shardgen PRIVATE LINKER:--version-script=${exports})
set_target_properties(shardgen PROPERTIES SOVERSION 1 LINK_DEPENDS ${exports})
