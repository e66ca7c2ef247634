//===- Control.h - How tests steer and inspect cuSOLVER ---------*- C++ -*-===//

#ifndef SHARDC_TEST_STANDINS_CUSOLVER_CONTROL_H
#define SHARDC_TEST_STANDINS_CUSOLVER_CONTROL_H

#include <cstdint>

extern "C" {

/// Makes an SVD or an eigendecomposition report that it did not converge, after
/// `skipped` that do.
void standInFailToConverge(int skipped);

/// The handles that have not been destroyed.
int64_t standInCountCusolverHandles();

} // extern "C"

#endif // SHARDC_TEST_STANDINS_CUSOLVER_CONTROL_H
