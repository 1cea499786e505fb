cmark = find_program('cmark', required: get_option('man'))
if not cmark.found()
  subdir_done()
endif

generate = find_program('generate.py')
header = files('../include/tlssep.h')
pages = {
  'tlssep.1': files('../docs/command.md', '../docs/run.md'),
  'libtlssep.3': [],
  'tlssep.cfg.5': files('../docs/configuration.md', '../docs/trust.md'),
  'tlssep-operations.7': files('../docs/operations.md'),
  'tlssep-decorator.8': files('../docs/decorator.md', '../docs/service.md'),
}

# Each section of the header is a page, under the names of all its calls.
foreach line : run_command(generate, header, check: true).stdout().strip().split('\n')
  calls = line.split()
  pages += {calls[0] + '.3': []}
  foreach call : calls
    if call != calls[0]
      install_symlink(call + '.3', pointing_to: calls[0] + '.3',
                      install_dir: get_option('mandir') / 'man3')
    endif
  endforeach
endforeach

foreach page, documents : pages
  custom_target(
    page,
    output: page,
    command: [generate, header, meson.project_version(), cmark, '@OUTPUT@', documents],
    install: true,
    install_dir: get_option('mandir') / 'man' + page.split('.')[-1],
  )
endforeach
