# One workload program for each contestant. scripts/bench runs them.
workloads = static_library('workloads', 'main.c', 'peers.c', 'plumbing.c', 'requests.c',
  'workloads.c', dependencies: threads)
libtls = dependency('libtls', required: false)

contestants = [
  ['tlssep', 'backend-tlssep.c', [tlssep_dep], []],
  ['openssl', 'backend-openssl.c', [libssl, libcrypto], ['-DTUNED=0']],
  ['tuned', 'backend-openssl.c', [libssl, libcrypto], ['-DTUNED=1']],
  ['tcp', 'backend-tcp.c', [], []],
]
if libtls.found()
  contestants += [['libtls', 'backend-libtls.c', [libtls, libssl, libcrypto], []]]
endif

foreach contestant : contestants
  executable('workload-' + contestant[0], contestant[1], link_whole: workloads,
    dependencies: contestant[2] + [threads], c_args: contestant[3])
endforeach

executable('workload-guard', 'guard.c')
executable('workload-handshakes', 'handshakes.c', dependencies: [libssl, libcrypto, threads])
