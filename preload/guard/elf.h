/* Reading an ELF file that may be cut short or malformed. */
#ifndef PRELOAD_GUARD_ELF_H
#define PRELOAD_GUARD_ELF_H

#include "channel/util.h"

#include <link.h>

struct elf {
	int fd;
	ElfW(Ehdr) header;
};

/* False if the file is not ELF. The caller keeps the descriptor. */
MUST_CHECK bool elf_begin(int fd, struct elf *ret);

/* The rest make sense only if this is true. */
bool elf_is_native(const struct elf *elf);

/* These give false if the file has no such part. */
MUST_CHECK bool elf_read(const struct elf *elf, void *data, size_t size, uint64_t offset);
MUST_CHECK bool elf_segment(const struct elf *elf, uint32_t type, ElfW(Phdr) * ret);
MUST_CHECK bool elf_section(const struct elf *elf, size_t index, ElfW(Shdr) * ret);

#endif
