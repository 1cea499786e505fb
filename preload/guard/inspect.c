#include "preload/guard/inspect.h"

#include "preload/guard/elf.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#define SCRIPT_DEPTH_MAX 5     /* of interpreters that are scripts themselves */
#define SECTION_NAMES_MAX 2048 /* bytes; a usual program has a few hundred */
#define DYNAMIC_ENTRIES_MAX 256

static void conclude(struct inspection *inspection, enum program_kind kind, const char *reason)
{
	inspection->kind = kind;
	inspection->reason = reason;
}

static void conclude_invalid(struct inspection *inspection, int error, const char *reason)
{
	conclude(inspection, PROGRAM_INVALID, reason);
	inspection->error = error;
}

static bool is_go(const struct elf *elf)
{
	static const char info[] = ".go.buildinfo", note[] = ".note.go.buildid";
	char names[SECTION_NAMES_MAX];
	ElfW(Shdr) section;

	if (!elf_section(elf, elf->header.e_shstrndx, &section))
		return false;
	size_t size = MIN(section.sh_size, sizeof names);
	if (!elf_read(elf, names, size, section.sh_offset))
		return false;
	return memmem(names, size, info, sizeof info) || memmem(names, size, note, sizeof note);
}

/* The loader can be run as a program, as ldd does. Unlike a static program, it has a soname. */
static bool is_loader(const struct elf *elf)
{
	ElfW(Phdr) segment;
	ElfW(Dyn) entry;

	if (!elf_segment(elf, PT_DYNAMIC, &segment))
		return false;
	for (size_t i = 0; i < DYNAMIC_ENTRIES_MAX; i++) {
		if (!elf_read(elf, &entry, sizeof entry, segment.p_offset + i * sizeof entry) ||
		    entry.d_tag == DT_NULL)
			return false;
		if (entry.d_tag == DT_SONAME)
			return true;
	}
	return false;
}

/* fd is -1 if the file cannot be read. */
static void inspect_binary(int fd, mode_t mode, struct inspection *ret)
{
	ElfW(Phdr) segment;
	struct elf elf;

	if (mode & S_ISUID || (mode & S_ISGID && mode & S_IXGRP))
		conclude(ret, PROGRAM_PRIVILEGED,
		         "it is set-user-ID or set-group-ID, so the loader ignores preloads");
	else if (getxattr(ret->path, "security.capability", NULL, 0) > 0)
		conclude(ret, PROGRAM_PRIVILEGED,
		         "it has file capabilities, so the loader ignores preloads");
	else if (fd < 0)
		conclude(ret, PROGRAM_UNSEEN, "it cannot be read");
	else if (!elf_begin(fd, &elf))
		conclude(ret, PROGRAM_NOT_ELF,
		         "it is neither an ELF program nor a script that begins with #!");
	else if (!elf_is_native(&elf))
		conclude(ret, PROGRAM_UNSEEN, "it is built for another architecture");
	else if (is_go(&elf))
		conclude(ret, PROGRAM_UNSEEN, "it is a Go program, which has its own TLS");
	else if (!elf_segment(&elf, PT_INTERP, &segment) && !is_loader(&elf))
		conclude(ret, PROGRAM_UNSEEN, "it is statically linked");
	else
		conclude(ret, PROGRAM_ORDINARY, NULL);
}

/* False if the file is no script. */
static bool read_interpreter(int fd, char ret[static SCRIPT_LINE_MAX])
{
	char line[SCRIPT_LINE_MAX] = "";

	if (pread(fd, line, sizeof line - 1, 0) < 2 || strncmp(line, "#!", 2) != 0)
		return false;
	const char *word = line + 2 + strspn(line + 2, " \t");
	size_t length = strcspn(word, " \t\n");
	if (length == 0)
		return false;
	memcpy(ret, word, length);
	ret[length] = '\0';
	return true;
}

/* Gives 0 if the file may be run, or else an errno value. */
static int check_runnable(const char *path, struct stat *ret)
{
	if (stat(path, ret) < 0)
		return errno;
	if (!S_ISREG(ret->st_mode))
		return EACCES;
	/* Any other failure is a seccomp filter's, and says nothing about the file. */
	if (faccessat(AT_FDCWD, path, X_OK, AT_EACCESS) < 0 && errno == EACCES)
		return EACCES;
	return 0;
}

void inspect_program(const char *path, struct inspection *ret)
{
	*ret = (struct inspection){ .path = path };

	for (int depth = 0; depth <= SCRIPT_DEPTH_MAX; depth++) {
		struct stat file = { .st_mode = S_IFREG };
		int error = check_runnable(ret->path, &file);

		if (!S_ISREG(file.st_mode)) {
			conclude_invalid(ret, error, "it is not a regular file");
			return;
		}
		if (error != 0) {
			conclude_invalid(ret, error, strerrordesc_np(error));
			return;
		}
		AUTO_CLOSE int fd = open(ret->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
		if (!read_interpreter(fd, ret->interpreter)) {
			inspect_binary(fd, file.st_mode, ret);
			return;
		}
		ret->path = ret->interpreter;
	}
	conclude_invalid(ret, ELOOP, "it has too many levels of interpreters");
}

int find_program(const char *name, char ret[static PATH_MAX])
{
	const char *directory = getenv("PATH");
	int error = ENOENT;

	if (!*name)
		return ENOENT;
	if (strchr(name, '/'))
		return snprintf(ret, PATH_MAX, "%s", name) < PATH_MAX ? 0 : ENAMETOOLONG;
	if (!directory)
		directory = "/bin:/usr/bin";

	for (;;) {
		int length = (int)strcspn(directory, ":");
		struct stat file;
		int size;

		/* An empty entry stands for the current directory. */
		if (length == 0)
			size = snprintf(ret, PATH_MAX, "./%s", name);
		else
			size = snprintf(ret, PATH_MAX, "%.*s/%s", length, directory, name);
		int fault = size < PATH_MAX ? check_runnable(ret, &file) : ENAMETOOLONG;
		if (fault == 0)
			return 0;
		if (fault == EACCES)
			error = EACCES;
		if (!directory[length])
			return error;
		directory += length + 1;
	}
}
