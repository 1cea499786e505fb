# scripts/fuzz builds these with libFuzzer. Otherwise they replay files, for tests/fuzz/test_fuzz.py.
fuzzing = '-fsanitize=fuzzer-no-link' in get_option('c_args')

fuzz_support = static_library('fuzz', 'fuzz.c', fuzzing ? [] : 'replay.c', dependencies: decorator_deps)

targets = {
  'answers': {},
  'config': {},
  'connection': {
    'sources': files('connection/application.c', 'connection/peer.c', 'connection/stream.c'),
    'wrapped': ['answer_question', 'connection_free'],
  },
  'files': {},
  'greeting': {},
  'keeper': {},
  'lane': { 'wrapped': ['fork_named'] },
  'library': { 'sources': library_sources },
  'names': {},
  'program': {
    'sources': files(
      '../../cli/run/built-in.c', '../../preload/guard/elf.c', '../../preload/guard/inspect.c',
    ),
  },
  'provider': { 'sources': provider_sources },
  'status': {
    'sources': [
      library_sources,
      files('../../cli/status/calls.c', '../../cli/status/survey.c', '../../cli/status/words.c'),
    ],
  },
  'signer': {},
  'worker': { 'wrapped': ['die_lied_to', 'message_receive'] },
}
targets += with_dane ? { 'resolver': {} } : {}

fuzz_programs = []
foreach name, target : targets
  wrapped = ['clock_gettime', 'descriptor_send', 'die', 'die_errno', 'fsync', 'shutdown']
  wrapped += target.get('wrapped', [])
  fuzz_programs += executable(
    'fuzz-' + name, name + '.c', target.get('sources', []),
    export_dynamic: name == 'resolver',
    link_whole: fuzz_support,
    link_with: [decorator_parts, decorator_others],
    link_args: ['-Wl,--wrap=' + ',--wrap='.join(wrapped), fuzzing ? '-fsanitize=fuzzer' : []],
    dependencies: decorator_deps,
  )
endforeach
alias_target('fuzz-programs', fuzz_programs)
