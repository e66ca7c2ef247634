shardc_stand_in(CusolverStandIn libcusolver.so.12 Handle.cpp Routines.cpp)
target_link_libraries(CusolverStandIn PRIVATE DriverStandIn
  ${REFERENCE_LAPACK_LIBRARY} ${REFERENCE_BLAS_LIBRARY} ${FORTRAN_RUNTIME_LIBRARY})
target_link_options(CusolverStandIn PRIVATE LINKER:--exclude-libs=ALL)
