# The back end and its harness alone, cross-compiled. They need no library but OpenMP.
cmake_minimum_required(VERSION 3.18)
project(harness LANGUAGES C)

get_filename_component(root ../../.. ABSOLUTE)
include(${root}/cmake/flags.cmake)
include(${root}/cmake/levels.cmake)

file(GLOB sources CONFIGURE_DEPENDS ../harness/*.c ${root}/src/backend/*.c
     ${root}/src/backend/cpu/*.c ${root}/src/numeric/*.c)
add_executable(harness ${sources} ${root}/src/base/error.c ${root}/src/base/memory.c
                       printable.c ${kernel_objects})
target_include_directories(harness PRIVATE ${root}/include ${root}/src)
target_compile_options(harness PRIVATE -O2 -fopenmp)
target_link_libraries(harness PRIVATE -static -fopenmp m)
