add_library(ShardcExplain STATIC
  Page.cpp
  Phrases.cpp
  Report.cpp
  Text.cpp
  Tiles.cpp)
target_link_libraries(ShardcExplain PUBLIC ShardrtProgram)
