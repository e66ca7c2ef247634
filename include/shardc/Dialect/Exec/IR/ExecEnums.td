//===- ExecEnums.td - The enums of the exec dialect --------*- tablegen -*-===//

#ifndef SHARDC_DIALECT_EXEC_IR_EXECENUMS_TD
#define SHARDC_DIALECT_EXEC_IR_EXECENUMS_TD

include "mlir/IR/EnumAttr.td"

def Exec_Space : I32Enum<"Space", "a kind of memory", [
    I32EnumCase<"Argument", 0, "argument">,
    I32EnumCase<"Result", 1, "result">,
    I32EnumCase<"Arena", 2, "arena">]> {
  let cppNamespace = "::shardc::exec";
}

def Exec_Activation : I32Enum<"Activation", "what a matmul does last", [
    I32EnumCase<"Relu", 0, "relu">,
    I32EnumCase<"TanhGelu", 1, "tanh_gelu">]> {
  let cppNamespace = "::shardc::exec";
}

#endif // SHARDC_DIALECT_EXEC_IR_EXECENUMS_TD
