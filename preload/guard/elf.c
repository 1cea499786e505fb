#include "preload/guard/elf.h"

#include <string.h>

/* The linker's name for our own header. */
extern const ElfW(Ehdr) __ehdr_start;

bool elf_read(const struct elf *elf, void *data, size_t size, uint64_t offset)
{
	return pread(elf->fd, data, size, (off_t)offset) == (ssize_t)size;
}

bool elf_begin(int fd, struct elf *ret)
{
	ret->fd = fd;
	if (!elf_read(ret, &ret->header, sizeof ret->header, 0))
		return false;
	return memcmp(ret->header.e_ident, ELFMAG, SELFMAG) == 0;
}

bool elf_is_native(const struct elf *elf)
{
	/* The bytes before EI_VERSION give the word size and the byte order. */
	return memcmp(elf->header.e_ident, __ehdr_start.e_ident, EI_VERSION) == 0 &&
	       elf->header.e_machine == __ehdr_start.e_machine;
}

bool elf_segment(const struct elf *elf, uint32_t type, ElfW(Phdr) * ret)
{
	for (size_t i = 0; i < elf->header.e_phnum; i++) {
		if (!elf_read(elf, ret, sizeof *ret, elf->header.e_phoff + i * sizeof *ret))
			return false;
		if (ret->p_type == type)
			return true;
	}
	return false;
}

bool elf_section(const struct elf *elf, size_t index, ElfW(Shdr) * ret)
{
	if (index >= elf->header.e_shnum)
		return false;
	return elf_read(elf, ret, sizeof *ret, elf->header.e_shoff + index * sizeof *ret);
}
