find_package(Threads REQUIRED)

shardc_stand_in(DriverStandIn libcuda.so.1
  Allocations.cpp
  Contexts.cpp
  Copies.cpp
  Driver.cpp
  EntryPoints.cpp
  Graphs.cpp
  Memory.cpp
  Modules.cpp
  Scheduler.cpp
  Streams.cpp)
target_link_libraries(DriverStandIn PRIVATE PtxExecutor Threads::Threads)
shardc_precompile_standard_headers(DriverStandIn
  <condition_variable> <deque> <thread> <cuda.h>)
