# Written as for CANN: it knows nothing of dflow. These sources are also built against
# the released headers, so UDFs that need later names go in ../interface.
cmake_minimum_required(VERSION 3.1)
project(udfs)
if(NOT RESOURCE_TYPE MATCHES "^(X86|Aarch)$")
    message(FATAL_ERROR "cannot build for ${RESOURCE_TYPE}")
endif()
set(CMAKE_CXX_COMPILER ${TOOLCHAIN})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${RELEASE_DIR})
set(ASCEND $ENV{ASCEND_HOME_PATH})

file(GLOB SOURCES *.cpp)
add_library(${UDF_TARGET_LIB} SHARED ${SOURCES})
target_include_directories(${UDF_TARGET_LIB} PRIVATE ${ASCEND}/include)
target_compile_definitions(${UDF_TARGET_LIB} PRIVATE _GLIBCXX_USE_CXX11_ABI=0)
target_compile_options(${UDF_TARGET_LIB} PRIVATE -std=c++11 -Wall -Wextra -Werror)
target_link_libraries(${UDF_TARGET_LIB} PRIVATE
    -pthread
    -Wl,--no-undefined
    -Wl,--whole-archive
    ${ASCEND}/devlib/linux/${CMAKE_SYSTEM_PROCESSOR}/libflow_func.so
    -Wl,--no-whole-archive)
