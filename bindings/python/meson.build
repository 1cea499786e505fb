project(
  'tlssep', 'c',
  version: '0.1.0',
  license: 'ISC',
  meson_version: '>= 1.3',
  default_options: ['c_std=gnu11', 'warning_level=2'],
)

python = import('python').find_installation(pure: false)
tlssep = dependency('tlssep', method: 'pkg-config', required: false)
if not tlssep.found() or not meson.get_compiler('c').has_function('tlssep_set_open', dependencies: tlssep)
  error(
    'libtlssep is missing or too old. Install the packages libtlssep-dev, tlssep and pkgconf.',
    'If you have built libtlssep yourself, set PKG_CONFIG_PATH to the directory of tlssep.pc.',
  )
endif

python.extension_module(
  '_native', 'tlssep/_native.c',
  dependencies: tlssep,
  c_args: '-Wno-unused-parameter', # CPython dictates the parameters.
  limited_api: '3.11',
  install: true,
  subdir: 'tlssep',
)
python.install_sources(
  'tlssep/__init__.py', 'tlssep/_errors.py', 'tlssep/_native.pyi', 'tlssep/_socket.py',
  'tlssep/_start.py', 'tlssep/_transport.py', 'tlssep/aio.py', 'tlssep/http.py', 'tlssep/py.typed',
  'tlssep/requests.py',
  subdir: 'tlssep',
)
