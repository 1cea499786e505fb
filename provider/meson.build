# All but the file that uses the library, which the fuzz target replaces.
provider_sources = files('core.c', 'decoders.c', 'provider.c')
module_directory = prefix / get_option('libdir') / 'tlssep'

# It has the library inside, because a second file to load would slow each program's start.
# It keeps its contexts for the life of the process, so it must never be unloaded.
provider = shared_module(
  'tlssep', provider_sources, 'identity.c',
  name_prefix: '',
  objects: libtlssep.extract_all_objects(recursive: false),
  dependencies: [standin_dep, threads],
  gnu_symbol_visibility: 'hidden',
  link_args: [
    lto, '-Wl,-z,nodelete', '-Wl,--version-script=' + meson.current_source_dir() / 'provider.map',
  ],
  link_depends: 'provider.map',
  install: true,
  install_dir: module_directory,
)

system_config = get_option('openssl_config')
if system_config == ''
  system_config = cc.run(
    '''#include <openssl/crypto.h>
       #include <stdio.h>
       int main(void) { return printf("%s/openssl.cnf", OPENSSL_info(OPENSSL_INFO_CONFIG_DIR)) < 0; }''',
    dependencies: libcrypto,
    name: 'the place of openssl.cnf',
  ).stdout()
  assert(system_config.startswith('/'), 'cannot find openssl.cnf; name it with -Dopenssl_config')
endif

provider_places = {
  'DIRECTORY': prefix / get_option('datadir') / 'tlssep',
  'MODULE': module_directory / 'tlssep.so',
  'SYSTEM_CONFIG': system_config,
}
foreach name : ['openssl.cnf', 'provider.cnf']
  configure_file(input: name + '.in', output: name, configuration: provider_places,
                 install_dir: provider_places['DIRECTORY'])
endforeach
