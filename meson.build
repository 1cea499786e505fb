project(
  'libtlssep', 'c',
  version: '0.1.0',
  license: 'ISC',
  meson_version: '>= 0.62',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized', 'b_pie=true'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  cc.get_supported_arguments(
    '-Wshadow', '-Wformat=2', '-Wstrict-prototypes', '-Wmissing-prototypes',
    '-Wvla', '-fstack-protector-strong', '-fstack-clash-protection', '-fcf-protection',
  ),
  language: 'c',
)
# musl's own macros for control messages would trigger this warning.
on_glibc = cc.has_header_symbol('features.h', '__GLIBC__')
if on_glibc
  add_project_arguments('-Wconversion', language: 'c')
endif
if get_option('optimization') not in ['0', 'plain'] and get_option('b_sanitize') == 'none'
  add_project_arguments('-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2', language: 'c')
endif
add_project_link_arguments('-Wl,-z,relro,-z,now', language: 'c')

threads = dependency('threads')
with_decorator = get_option('decorator')
with_dane = false
if not cc.has_header_symbol('sys/syscall.h', 'SYS_pidfd_open')
  error('the library needs the headers of Linux 5.3 or later')
endif
if not cc.has_header_symbol('sys/mman.h', 'memfd_create', args: '-D_GNU_SOURCE')
  error('the library needs glibc 2.27 or musl 1.2, or later')
endif

if with_decorator
  if not on_glibc
    error('the decorator needs glibc; build the library alone with -Ddecorator=false')
  endif
  if not cc.has_header_symbol('unistd.h', 'closefrom', args: '-D_GNU_SOURCE')
    error('the decorator needs glibc 2.34 or later')
  endif
  if not cc.has_header('linux/landlock.h')
    error('the decorator needs the headers of Linux 5.13 or later')
  endif
  libcrypto = dependency('libcrypto', version: '>= 3.0.2')
  libssl = dependency('libssl', version: '>= 3.0.2')
  libconfig = dependency('libconfig', version: '>= 1.5')
  # This version is the first that knows the system calls of Linux 5.13.
  libseccomp = dependency('libseccomp', version: '>= 2.5.2')
  # Only the resolver needs libunbound, and loads it itself.
  with_dane = cc.has_header('unbound.h', required: get_option('dane'))
endif

prefix = get_option('prefix')
system_prefix = prefix in ['/usr', '/usr/local']
decorator_path = prefix / get_option('libexecdir') / 'tlssep-decorator'
state_directory = prefix / get_option('localstatedir') / 'lib/tlssep'
service_directory = system_prefix ? '/run/tlssep' : prefix / get_option('localstatedir') / 'run/tlssep'

paths = configuration_data()
paths.set_quoted('CONFIG_DIRECTORY', prefix / get_option('sysconfdir'))
paths.set_quoted('DECORATOR_PATH', decorator_path)
paths.set_quoted('SERVICE_DIRECTORY', service_directory)
paths.set_quoted('SERVICE_SOCKET', service_directory / 'socket')
paths.set_quoted('STATE_DIRECTORY', state_directory)
paths.set_quoted('TLSSEP_VERSION', meson.project_version())
paths.set10('WITH_DANE', with_dane)
configure_file(output: 'paths.h', configuration: paths)

public_includes = include_directories('include')
includes = [include_directories('.'), public_includes]
install_headers('include/tlssep.h')

subdir('channel')
subdir('lib')
if not with_decorator
  subdir_done()
endif

subdir('standin')
subdir('decorator')
subdir('provider')
subdir('preload')
subdir('cli')
subdir('man')
subdir('dist')
if not meson.is_subproject()
  subdir('examples')
  subdir('bench')
  subdir('tests')
endif

install_emptydir(state_directory, install_mode: 'rwx------')
meson.add_install_script('scripts/install-modes', decorator_path, state_directory)
