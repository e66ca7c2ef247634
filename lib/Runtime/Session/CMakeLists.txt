add_library(ShardrtSession STATIC
  Backends.cpp
  EmptyProgram.cpp
  Group/BroadcastData.cpp
  Group/CallerTensor.cpp
  Group/Group.cpp
  Group/GroupCollective.cpp
  Group/Memberships.cpp
  Group/Route.cpp
  Group/TensorBundle.cpp
  Instance.cpp
  InstanceCalls.cpp
  InstanceCheckpoints.cpp
  InstanceJob.cpp
  InstanceRequests.cpp
  InstanceWeights.cpp
  Job.cpp
  Launcher.cpp
  MemoryNeed.cpp
  StartedCall.cpp)
target_link_libraries(ShardrtSession
  PUBLIC ShardrtCPU ShardrtExecution ShardrtNetwork ShardrtRendezvous
         ShardrtThreads)
if(SHARDC_CUDA)
  target_link_libraries(ShardrtSession PUBLIC ShardrtCUDA ShardrtNCCL)
endif()
shardc_precompile(ShardrtSession <flatbuffers/flatbuffers.h>)
# These run seldom, and the library has a size limit.
set_source_files_properties(EmptyProgram.cpp InstanceCheckpoints.cpp
  PROPERTIES COMPILE_OPTIONS -Os SKIP_PRECOMPILE_HEADERS ON)
