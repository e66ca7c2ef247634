target_sources(ShardrtExecution PRIVATE
  Attention.cpp
  Collective.cpp
  CollectiveSteps.cpp
  Command.cpp
  CommandSequence.cpp
  ControlFlow.cpp
  KernelCall.cpp
  LibraryCall.cpp
  Matmul.cpp
  PagedAttention.cpp
  QuantizedOperand.cpp
  StatusAgreement.cpp)
