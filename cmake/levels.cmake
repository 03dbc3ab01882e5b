# The CPU kernels are written once and compiled for each instruction level. Nothing else in the
# binary gets these flags, so it starts on any processor of its architecture.
get_filename_component(root ${CMAKE_CURRENT_LIST_DIR} DIRECTORY)
file(GLOB kernel_sources CONFIGURE_DEPENDS ${root}/src/backend/cpu/kernels/*.c)

# Makes the object library kernels_NAME. Further arguments are compiler flags.
function(add_kernel_level name header)
  add_library(kernels_${name} OBJECT ${kernel_sources})
  target_include_directories(kernels_${name} PRIVATE ${root}/include ${root}/src)
  target_compile_definitions(kernels_${name} PRIVATE CPU_LEVEL=${name}
                             CPU_VECTOR_HEADER="backend/cpu/vector/${header}")
  target_compile_options(kernels_${name} PRIVATE -O2 -g1 ${ARGN})
  if(PARE_SANITIZE)
    target_compile_definitions(kernels_${name} PRIVATE CPU_COMPACT)
  endif()
  set(cpu_levels ${cpu_levels} ${name} PARENT_SCOPE)
  set(kernel_objects ${kernel_objects} $<TARGET_OBJECTS:kernels_${name}> PARENT_SCOPE)
endfunction()

add_kernel_level(scalar scalar.h)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  set(skylake ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  set(avx512 ${skylake} -mavx512vnni)
  # Sanitizing these takes minutes, which is lost where they cannot run.
  if(PARE_SANITIZE AND EXISTS /proc/cpuinfo)
    file(STRINGS /proc/cpuinfo runs_avx512 REGEX avx512f LIMIT_COUNT 1)
    if(NOT runs_avx512)
      list(APPEND skylake -fno-sanitize=all)
      list(APPEND avx512 -fno-sanitize=all)
    endif()
  endif()
  add_kernel_level(avx2 avx2.h ${avx2})
  add_kernel_level(skylake avx512.h ${skylake} -DLACKS_VNNI)
  add_kernel_level(avx512 avx512.h ${avx512})
  add_kernel_level(avx512_bf16 avx512.h ${avx512} -mavx512bf16 -DNATIVE_BF16=1)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_kernel_level(neon neon.h -march=armv8.2-a+dotprod)
endif()
