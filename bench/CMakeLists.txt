# pare's side of the measurements that no command makes.
foreach(name decode formats product rollout tokenize)
  add_executable(bench_${name} programs/${name}.c ../cli/spinning.c)
  target_include_directories(bench_${name} PRIVATE ../cli)
  target_link_libraries(bench_${name} PRIVATE pare_internals)
endforeach()
