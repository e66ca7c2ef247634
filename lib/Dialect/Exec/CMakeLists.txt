shardc_tablegen(Dialect/Exec/IR/ExecOps.td
  ExecOps.h.inc -gen-op-decls
  ExecOps.cpp.inc -gen-op-defs
  ExecDialect.h.inc "-gen-dialect-decls -dialect=exec"
  ExecDialect.cpp.inc "-gen-dialect-defs -dialect=exec")
shardc_tablegen(Dialect/Exec/IR/ExecEnums.td
  ExecEnums.h.inc -gen-enum-decls
  ExecEnums.cpp.inc -gen-enum-defs)
shardc_tablegen(Dialect/Exec/IR/ExecBase.td
  ExecAttributes.h.inc "-gen-attrdef-decls -attrdefs-dialect=exec"
  ExecAttributes.cpp.inc "-gen-attrdef-defs -attrdefs-dialect=exec")

shardc_library(ShardcExecDialect ExecOps.cpp LINK ShardcNNDialect)
