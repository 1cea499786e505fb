library_sources = files(
  'close.c', 'connection.c', 'context.c', 'dial.c', 'feed.c', 'lane.c', 'launch.c', 'notify.c', 'process.c',
  'read.c', 'reap.c', 'relay.c', 'request.c', 'set.c', 'signing.c', 'signing_link.c',
  'status.c', 'write.c',
)

# A small read or write is a dozen tiny calls across files, which only the linker can inline. Some
# are the ring's, so the library has its own build of that file. Whatever takes the library's objects
# in must link with these arguments too.
lto = cc.links('int main(void) { return 0; }', args: '-flto', name: '-flto') ? ['-flto'] : []
libtlssep = shared_library(
  'tlssep', library_sources, '../channel/ring.c',
  dependencies: [channel_dep, threads],
  c_args: lto,
  gnu_symbol_visibility: 'hidden',
  link_args: [lto, '-Wl,--version-script=' + meson.current_source_dir() / 'tlssep.map'],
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
