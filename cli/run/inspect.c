/* The loader ignores a preload that it cannot apply, so we look at the program first. */
#include "cli/run/inspect.h"

#include "channel/util.h"

#include <fcntl.h>
#include <link.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#define SCRIPT_LINE_MAX 256 /* what the kernel reads of a script */
#define SCRIPT_DEPTH_MAX 5  /* of interpreters that are scripts themselves */

/* The linker's name for our own header. */
extern const ElfW(Ehdr) __ehdr_start;

static bool read_at(int fd, void *data, size_t size, uint64_t offset)
{
	return pread(fd, data, size, (off_t)offset) == (ssize_t)size;
}

/* Cut short if it is long, and empty if it is not there. */
static const char *string_at(int fd, char *text, size_t size, uint64_t offset)
{
	ssize_t got = pread(fd, text, size - 1, (off_t)offset);

	text[MAX(got, 0)] = '\0';
	return text;
}

static bool read_section(int fd, const ElfW(Ehdr) * header, size_t index, ElfW(Shdr) * ret)
{
	return index < header->e_shnum &&
	       read_at(fd, ret, sizeof *ret, header->e_shoff + index * sizeof *ret);
}

static bool has_loader(int fd, const ElfW(Ehdr) * header)
{
	ElfW(Phdr) segment;

	for (size_t i = 0; i < header->e_phnum; i++)
		if (read_at(fd, &segment, sizeof segment, header->e_phoff + i * sizeof segment) &&
		    segment.p_type == PT_INTERP)
			return true;
	return false;
}

/* A program's own definitions come before a preload's. */
static bool defines_handshake(int fd, const ElfW(Shdr) * symbols, const ElfW(Shdr) * names)
{
	struct stat file;

	if (fstat(fd, &file) < 0 || symbols->sh_size > (uint64_t)file.st_size ||
	    names->sh_size > (uint64_t)file.st_size)
		return false;
	AUTO_FREE ElfW(Sym) *table = malloc(symbols->sh_size + 1);
	AUTO_FREE char *text = calloc(names->sh_size + 1, 1);
	if (!table || !text || !read_at(fd, table, symbols->sh_size, symbols->sh_offset) ||
	    !read_at(fd, text, names->sh_size, names->sh_offset))
		return false;
	for (size_t i = 0; i < symbols->sh_size / sizeof *table; i++)
		if (table[i].st_shndx != SHN_UNDEF && table[i].st_name < names->sh_size &&
		    (strcmp(text + table[i].st_name, "SSL_do_handshake") == 0 ||
		     strcmp(text + table[i].st_name, "gnutls_handshake") == 0))
			return true;
	return false;
}

static const char *own_tls(int fd, const ElfW(Ehdr) * header)
{
	ElfW(Shdr) titles, section, names;
	char title[32];

	if (!read_section(fd, header, header->e_shstrndx, &titles))
		return NULL;
	for (size_t i = 0; read_section(fd, header, i, &section); i++) {
		string_at(fd, title, sizeof title, titles.sh_offset + section.sh_name);
		if (strcmp(title, ".go.buildinfo") == 0 || strcmp(title, ".note.go.buildid") == 0)
			return "it is a Go program, which has its own TLS";
		if (section.sh_type == SHT_DYNSYM &&
		    read_section(fd, header, section.sh_link, &names) &&
		    defines_handshake(fd, &section, &names))
			return "it has a TLS library built in";
	}
	return NULL;
}

static const char *elf_obstacle(int fd)
{
	ElfW(Ehdr) header;

	if (!read_at(fd, &header, sizeof header, 0) || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
		return "it is neither an ELF program nor a script that begins with #!";
	if (memcmp(header.e_ident, __ehdr_start.e_ident, EI_VERSION) != 0 ||
	    header.e_machine != __ehdr_start.e_machine)
		return "it is built for another architecture";
	return own_tls(fd, &header) ?: has_loader(fd, &header) ? NULL : "it is statically linked";
}

static const char *privilege_obstacle(int fd, mode_t mode)
{
	if (mode & S_ISUID || (mode & S_ISGID && mode & S_IXGRP))
		return "it is set-user-ID or set-group-ID, so the loader ignores preloads";
	if (fgetxattr(fd, "security.capability", NULL, 0) > 0)
		return "it has file capabilities, so the loader ignores preloads";
	return NULL;
}

enum exit_code inspect_program(const char *path)
{
	char interpreter[SCRIPT_LINE_MAX];

	for (int depth = 0; depth <= SCRIPT_DEPTH_MAX; depth++) {
		AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
		char line[SCRIPT_LINE_MAX];
		struct stat file;

		if (fd < 0 || fstat(fd, &file) < 0)
			return fail(EXIT_OTHER, "cannot read %s: %s", path, strerror(errno));
		if (!S_ISREG(file.st_mode))
			return fail(EXIT_OTHER, "%s is not a regular file", path);
		if (strncmp(string_at(fd, line, sizeof line, 0), "#!", 2) != 0) {
			const char *obstacle =
				privilege_obstacle(fd, file.st_mode) ?: elf_obstacle(fd);

			return obstacle
			               ? fail(EXIT_SETUP, "cannot intercept %s: %s", path, obstacle)
			               : EXIT_OK;
		}
		const char *word = line + 2 + strspn(line + 2, " \t");
		*(char *)mempcpy(interpreter, word, strcspn(word, " \t\n")) = '\0';
		path = interpreter;
	}
	return fail(EXIT_OTHER, "%s: too many levels of interpreters", path);
}
