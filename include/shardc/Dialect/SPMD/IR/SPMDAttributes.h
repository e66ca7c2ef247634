//===- SPMDAttributes.h - Attributes of the spmd dialect --------*- C++ -*-===//

#ifndef SHARDC_DIALECT_SPMD_IR_SPMDATTRIBUTES_H
#define SHARDC_DIALECT_SPMD_IR_SPMDATTRIBUTES_H

#include "shardc/Dialect/SPMD/Layout/Placement.h"

#include "shardc/Dialect/SPMD/IR/SPMDDialect.h.inc"
#include "shardc/Dialect/SPMD/IR/SPMDEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "shardc/Dialect/SPMD/IR/SPMDAttributes.h.inc"

#endif // SHARDC_DIALECT_SPMD_IR_SPMDATTRIBUTES_H
