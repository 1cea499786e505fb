library_sources = files(
  'close.c', 'connection.c', 'context.c', 'dial.c', 'feed.c', 'lane.c', 'launch.c', 'notify.c', 'process.c',
  'read.c', 'reap.c', 'relay.c', 'request.c', 'set.c', 'signing.c', 'signing_link.c',
  'status.c', 'write.c',
)
libtlssep = shared_library(
  'tlssep', library_sources,
  dependencies: [channel_dep, threads],
  gnu_symbol_visibility: 'hidden',
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'tlssep.map',
  link_depends: 'tlssep.map',
  version: '1.0.0',
  install: true,
)
tlssep_dep = declare_dependency(link_with: libtlssep, include_directories: public_includes)
meson.override_dependency('tlssep', tlssep_dep)

# The loader does not search a prefix such as a home directory.
import('pkgconfig').generate(
  libraries: ['-L${libdir}', '-ltlssep', system_prefix ? [] : '-Wl,-rpath,${libdir}'],
  name: 'tlssep',
  description: 'TLS with the keys and the verification outside the program',
)
