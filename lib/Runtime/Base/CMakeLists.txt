add_library(ShardrtBase STATIC
  Checksum.cpp
  Combine.cpp
  Deadline.cpp
  Environment.cpp
  Error.cpp
  File.cpp
  Interrupt.cpp
  Notifier.cpp
  QuantizedPart.cpp
  Region.cpp
  SharedLibrary.cpp
  TaskQueue.cpp
  TensorType.cpp
  ThreadPool.cpp)
target_link_libraries(ShardrtBase
  PUBLIC Threads::Threads
  PRIVATE ${CMAKE_DL_LIBS})
target_include_directories(ShardrtBase PUBLIC ..)
shardc_precompile(ShardrtBase)
