standin_dep = declare_dependency(
  link_with: static_library(
    'standin', 'key.c', 'operations.c',
    dependencies: [channel_dep, libcrypto],
    gnu_symbol_visibility: 'hidden',
    pic: true,
  ),
  dependencies: [channel_dep, libcrypto],
)
