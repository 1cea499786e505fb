# All but the file that uses the library, which the fuzz target replaces.
provider_sources = files('core.c', 'decoders.c', 'provider.c')
module_directory = prefix / get_option('libdir') / 'tlssep'

# It keeps its contexts for the life of the process, so it must never be unloaded.
provider = shared_module(
  'tlssep', provider_sources, 'identity.c',
  name_prefix: '',
  dependencies: [standin_dep, tlssep_dep],
  gnu_symbol_visibility: 'hidden',
  link_args: '-Wl,-z,nodelete',
  install: true,
  install_dir: module_directory,
  install_rpath: prefix == '/usr' ? '' : prefix / get_option('libdir'),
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
