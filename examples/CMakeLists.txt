# This folder is also a project by itself, against an installed runtime.
cmake_minimum_required(VERSION 3.25)
project(shardc-examples LANGUAGES C CXX)
if(PROJECT_IS_TOP_LEVEL)
  find_package(shardc 0.1 REQUIRED)
  set(CMAKE_CXX_STANDARD 20)
endif()

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_executable(minimal minimal.c)
target_link_libraries(minimal PRIVATE shardc::shardrt)
set_target_properties(minimal PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)

find_package(PkgConfig)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(MICROHTTPD QUIET IMPORTED_TARGET libmicrohttpd>=0.9.71)
endif()
if(NOT MICROHTTPD_FOUND)
  message(STATUS "Building without the example server, which needs libmicrohttpd")
  return()
endif()

find_package(nlohmann_json 3 REQUIRED)
find_package(Threads REQUIRED)
add_executable(server
  server/Answer.cpp
  server/Connections.cpp
  server/HttpServer.cpp
  server/Messages.cpp
  server/Model.cpp
  server/server.cpp)
target_link_libraries(server PRIVATE
  shardc::shardgen nlohmann_json::nlohmann_json PkgConfig::MICROHTTPD Threads::Threads)
