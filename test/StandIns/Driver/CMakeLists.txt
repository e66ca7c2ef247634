add_library(DriverStandIn INTERFACE)
target_include_directories(DriverStandIn INTERFACE ${PROJECT_SOURCE_DIR}/test)
