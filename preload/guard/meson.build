#What the preload, the launcher and the tlssep command share.
inspection_dep = declare_dependency(
	link_with
	: static_library('inspection', 'elf.c', 'exempt.c', 'inspect.c', include_directories
                         : includes, implicit_include_directories
                         : false, gnu_symbol_visibility
                         : 'hidden', pic
                         : true, ), )

	guard_dep = declare_dependency(sources
                                       : files('attempt.c', 'child.c', 'endpoint.c',
                                               'environment.c', 'exec.c', 'fallback.c', 'hello.c',
                                               'libc.c', 'lock.c', 'names.c', 'proxy.c', 'route.c',
                                               'self.c', 'shell.c', 'write.c', ),
                                         dependencies
                                       : [ channel_dep, inspection_dep ], )
