# scripts/fuzz builds these with libFuzzer. Otherwise they replay files, for tests/test_fuzz.py.
fuzzing = '-fsanitize=fuzzer-no-link' in get_option('c_args')

fuzz_support = static_library('fuzz', 'fuzz.c', fuzzing ? [] : 'replay.c', dependencies: decorator_deps)

foreach name : ['config', 'files', 'keeper', 'names', 'worker']
  wrapped = ['clock_gettime', 'descriptor_send', 'fsync']
  wrapped += name == 'worker' ? ['die_lied_to', 'message_receive'] : []
  executable(
    'fuzz-' + name, name + '.c',
    link_whole: fuzz_support,
    link_with: [decorator_parts, decorator_others],
    link_args: ['-Wl,--wrap=' + ',--wrap='.join(wrapped), fuzzing ? '-fsanitize=fuzzer' : []],
    dependencies: decorator_deps,
  )
endforeach
