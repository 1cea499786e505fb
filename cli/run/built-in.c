#include "cli/run/built-in.h"

#include "preload/guard/elf.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

/* A section's contents with a NUL after them, to be freed. NULL if they cannot be read. */
static void *read_contents(const struct elf *elf, const ElfW(Shdr) * section)
{
	struct stat file;

	if (fstat(elf->fd, &file) < 0 || section->sh_size > (uint64_t)file.st_size)
		return NULL;
	AUTO_FREE char *contents = calloc(section->sh_size + 1, 1);
	if (!contents || !elf_read(elf, contents, section->sh_size, section->sh_offset))
		return NULL;
	return TAKE(contents);
}

static bool defines_handshake(const struct elf *elf, const ElfW(Shdr) * symbols)
{
	ElfW(Shdr) names;

	if (!elf_section(elf, symbols->sh_link, &names))
		return false;
	AUTO_FREE ElfW(Sym) *table = read_contents(elf, symbols);
	AUTO_FREE char *text = read_contents(elf, &names);
	if (!table || !text)
		return false;

	for (size_t i = 0; i < symbols->sh_size / sizeof *table; i++) {
		if (table[i].st_shndx == SHN_UNDEF || table[i].st_name >= names.sh_size)
			continue;
		const char *name = text + table[i].st_name;
		if (strcmp(name, "SSL_do_handshake") == 0 || strcmp(name, "gnutls_handshake") == 0)
			return true;
	}
	return false;
}

bool has_built_in_tls(const char *path)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	ElfW(Shdr) section;
	struct elf elf;

	if (!elf_begin(fd, &elf))
		return false;
	for (size_t i = 0; elf_section(&elf, i, &section); i++)
		if (section.sh_type == SHT_DYNSYM)
			return defines_handshake(&elf, &section);
	return false;
}
