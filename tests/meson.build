cmocka = dependency('cmocka', version: '>= 1.1.5', required: false, disabler: true)

support_dep = declare_dependency(
  link_with: static_library(
    'support',
    'harness/c/check.c', 'harness/c/fixture.c', 'harness/c/pair.c', 'harness/c/peer.c',
    'harness/c/processes.c', 'harness/c/random.c', 'harness/c/sockets.c', 'harness/c/thread.c',
    dependencies: [cmocka, libssl, tlssep_dep],
  ),
  include_directories: include_directories('harness/c'),
  dependencies: [cmocka, libssl, libcrypto, threads, tlssep_dep],
)

foreach name : ['dialer', 'host', 'limiter', 'message', 'ring']
  program = executable('unit-' + name, 'unit' / name + '.c',
                       dependencies: [support_dep, channel_dep])
  test(name, program, suite: 'unit')
endforeach
test('policy', executable('unit-policy', 'unit/policy.c', dependencies: [support_dep, policy_dep]),
     suite: 'unit', timeout: 0)
test('memory', executable('unit-memory', 'unit/memory.c', link_with: decorator_parts,
                          link_args: '-Wl,--wrap=free,--wrap=malloc',
                          dependencies: [support_dep, decorator_deps]),
     suite: 'unit')
test('narrow', executable('unit-narrow', 'unit/narrow.c', link_with: decorator_parts,
                          dependencies: [support_dep, decorator_deps]),
     suite: 'unit')

# Each test has a watchdog of its own, so meson's is off. The two slowest start first.
foreach name : [
  'cancel', 'closing', 'crash', 'dial', 'endings', 'failures', 'feed', 'fork', 'in_flight', 'leaks',
  'limits', 'memory', 'model', 'plain', 'readiness', 'refusals', 'sendfile', 'sets', 'startup',
  'stopped', 'threads', 'waiting',
]
  program = executable('api-' + name, 'api' / name + '.c', include_directories: includes,
                       dependencies: [support_dep, libseccomp])
  test(
    name, program,
    env: { 'TLSSEP_CLI': tlssep_command.full_path(), 'TLSSEP_DECORATOR': decorator.full_path() },
    depends: [tlssep_command, tlssep_admin, decorator],
    suite: name == 'threads' ? ['api', 'thread'] : 'api',
    priority: name in ['plain', 'waiting'] ? 1 : 0,
    timeout: 0,
  )
endforeach

subdir('boundary')
subdir('fuzz')
