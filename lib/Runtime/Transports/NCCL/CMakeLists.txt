add_library(ShardrtNCCL STATIC
  Checksummer.cpp
  Connection.cpp
  HostCommunicator.cpp
  Library.cpp
  NcclCommunicator.cpp
  NcclTransport.cpp
  PendingCollectives.cpp)
target_link_libraries(ShardrtNCCL
  PUBLIC ShardrtCUDA)
shardc_embed_ptx(ShardrtNCCL Kernels/Checksum.cu)
shardc_precompile(ShardrtNCCL <flatbuffers/flatbuffers.h>)
# The library has a size limit, and the time here goes into NVIDIA's calls.
target_compile_options(ShardrtNCCL PRIVATE -Os)
