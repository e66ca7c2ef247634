find_path(BLIS_INCLUDE_DIR blis.h PATH_SUFFIXES blis REQUIRED)
find_library(BLIS_LIBRARY blis REQUIRED)
# The reference libraries, which Debian keeps in folders of their own. The
# top of Factorize.cpp says why they are these, and static.
find_library(REFERENCE_LAPACK_LIBRARY liblapack.a PATH_SUFFIXES lapack REQUIRED)
find_library(REFERENCE_BLAS_LIBRARY libblas.a PATH_SUFFIXES blas REQUIRED)
find_library(FORTRAN_RUNTIME_LIBRARY NAMES libgfortran.so.5 REQUIRED)

add_library(ShardrtCPU STATIC
  BlockedAttention.cpp
  CpuCodec.cpp
  CpuDevice.cpp
  CpuGroup.cpp
  Factorize.cpp
  Gemm.cpp
  HostFeatures.cpp
  KernelLauncher.cpp
  Packing.cpp
  PagedAttention.cpp
  QuantizedProduct.cpp
  SharedObject.cpp
  Sort.cpp
  TiledProduct.cpp
  Tiles/IntegerTiles.cpp
  Tiles/Tiles.cpp)
target_link_libraries(ShardrtCPU
  PUBLIC ShardrtHAL
  PRIVATE ${REFERENCE_LAPACK_LIBRARY} ${REFERENCE_BLAS_LIBRARY}
          ${FORTRAN_RUNTIME_LIBRARY} ${BLIS_LIBRARY} ${CMAKE_DL_LIBS})
target_include_directories(ShardrtCPU SYSTEM PRIVATE ${BLIS_INCLUDE_DIR})

# Every processor must round fp8 alike, so none may fuse a product with a sum.
set_source_files_properties(CpuCodec.cpp
  PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

# The top of Tiles/Lanes.h says why the warning does not apply.
set_source_files_properties(Tiles/IntegerTiles.cpp Tiles/Tiles.cpp
  PROPERTIES COMPILE_OPTIONS "-ffp-contract=fast;-Wno-psabi")
shardc_precompile(ShardrtCPU <flatbuffers/flatbuffers.h>)
# The headers of BLIS and LAPACK conflict.
set_source_files_properties(Gemm.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
