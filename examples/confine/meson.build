executable('confine', 'confine.c', dependencies: [tlssep_dep, libseccomp])
