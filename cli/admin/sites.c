#include "cli/admin/sites.h"

#include "cli/admin/account.h"
#include "cli/admin/text.h"

#include <glob.h>
#include <string.h>

#define HEADING "# Written by tlssep identity add --site, format 1. Each site is one line.\n"
#define LIST_OPENING "    identities = (\n"
#define SITE_OPENING "        { name = "

/* A site's line as we write it. */
#define SITE_LINE \
	"^ +\\{ name = " QUOTED "; hosts = " QUOTED_LIST "; certpath = " QUOTED \
	"; privkeypath = " QUOTED ";( signing = true;)? \\},\n$"

/* What we write around the sites. */
#define NO_SITES \
	"^" HEADING "programs = \\(\\{\n" \
	"(    (profile|users|groups|root_becomes) = (" QUOTED "|" QUOTED_LIST ");\n)*" \
	"    identities = \\(\n    \\);\n\\}\\);\n$"

static void print_site(FILE *out, const struct site *site)
{
	const struct path pair = identity_path(site->name, ".pem");

	fprintf(out, SITE_OPENING "\"%s\"; hosts = ", site->name);
	print_quoted_list(out, site->hosts);
	fputs("; certpath = ", out);
	print_quoted(out, pair.text);
	fputs("; privkeypath = ", out);
	print_quoted(out, pair.text);
	fprintf(out, ";%s },\n", site->signing ? " signing = true;" : "");
}

static void print_grant(FILE *out, const struct site *site)
{
	print_list(out, "users", site->users);
	print_list(out, "groups", site->groups);
}

static void print_first_site(FILE *out, const struct site *site)
{
	fputs(HEADING "programs = ({\n", out);
	print_setting(out, "profile", site->profile);
	print_grant(out, site);
	print_setting(out, "root_becomes", site->root_becomes);
	fputs(LIST_OPENING, out);
	print_site(out, site);
	fputs("    );\n});\n", out);
}

/* The start of the identity's own line, or NULL. */
static const char *find_site(const char *text, const char *name)
{
	char start[sizeof SITE_OPENING + NAME_LENGTH_MAX + 8];

	snprintf(start, sizeof start, "\n" SITE_OPENING "\"%s\";", name);
	const char *found = strstr(text, start);
	return found ? found + 1 : NULL;
}

/* A stanza's users and groups may use all its keys, so the options must name exactly those. */
static bool check_same_grant(const struct site *site, const struct file *old, struct error *error)
{
	AUTO_FREE char *lines = NULL;
	size_t size;
	FILE *out = open_memstream(&lines, &size);

	if (!out)
		return fail_memory(error);
	fputc('\n', out);
	print_grant(out, site);
	if (fclose(out) != 0)
		return fail_memory(error);

	bool has_users = matches_pattern("(^|\n)[^#\n]*users[ \t]*[=:]", old->data);
	bool has_groups = matches_pattern("(^|\n)[^#\n]*groups[ \t]*[=:]", old->data);
	if (!strstr(old->data, lines) || has_users != (site->users->count > 0) ||
	    has_groups != (site->groups->count > 0))
		return fail(error, TLSSEP_STATUS_CONFIG,
		            "the sites of a profile share their grant: give the same --user and "
		            "--group as %s has, or change them there",
		            old->path);
	return true;
}

static bool print_with_site(FILE *out, const struct site *site, const struct file *old,
                            struct error *error)
{
	const char *list = strstr(old->data, "\n" LIST_OPENING);

	if (strncmp(old->data, HEADING, strlen(HEADING)) != 0 || !list ||
	    !strstr(old->data, "\nprograms"))
		return fail(error, TLSSEP_STATUS_CONFIG,
		            "%s is not as this command wrote it; add the site there, or move it "
		            "away first",
		            old->path);
	if (!check_same_grant(site, old, error))
		return false;

	/* The site's old line, if it has one, gives way. A new site goes to the head of the list.
	 */
	const char *own = find_site(list, site->name);
	const char *place = own ?: list + 1 + strlen(LIST_OPENING);
	AUTO_FREE char *line = strndup(place, own ? strcspn(own, "\n") + 1 : 0);
	if (!line)
		return fail_memory(error);
	if (own && !matches_pattern(SITE_LINE, line))
		return fail(error, TLSSEP_STATUS_CONFIG,
		            "these options would undo an edit of the site's line in %s; make the "
		            "change there",
		            old->path);

	list++;
	fwrite(old->data, 1, (size_t)(list - old->data), out);
	if (!matches_pattern("(^|\n)[^#\n]*root_becomes[ \t]*[=:]", old->data))
		print_setting(out, "root_becomes", site->root_becomes);
	fwrite(list, 1, (size_t)(place - list), out);
	print_site(out, site);
	fputs(place + strlen(line), out);
	return true;
}

bool compose_sites(const struct site *site, struct file *ret, struct error *error)
{
	AUTO_FILE old = { 0 };
	AUTO_FREE char *text = NULL;
	bool printed = true;
	size_t size;

	if (!file_absent(ret->path) && !read_own_file(ret->path, &old, error))
		return false;
	FILE *out = open_memstream(&text, &size);
	if (!out)
		return fail_memory(error);
	if (old.data)
		printed = print_with_site(out, site, &old, error);
	else
		print_first_site(out, site);
	if (fclose(out) != 0)
		return fail_memory(error);
	if (!printed)
		return false;
	if (!old.data || strcmp(old.data, text) != 0) {
		ret->data = TAKE(text);
		ret->size = size;
	}
	return true;
}

bool is_site(const char *name)
{
	bool found = false;
	glob_t paths;

	if (glob(SITES_PREFIX "*.cfg", 0, NULL, &paths) != 0)
		return false;
	for (size_t i = 0; i < paths.gl_pathc; i++) {
		AUTO_FILE file = { 0 };
		struct error ignored;

		if (read_own_file(paths.gl_pathv[i], &file, &ignored) && find_site(file.data, name))
			found = true;
	}
	globfree(&paths);
	return found;
}

bool without_site(const struct file *old, const char *name, char **ret)
{
	const char *own = find_site(old->data, name);

	if (!own)
		return false;
	AUTO_FREE char *line = strndup(own, strcspn(own, "\n") + 1);
	if (!line || !matches_pattern(SITE_LINE, line))
		return false;

	char *rest;
	if (asprintf(&rest, "%.*s%s", (int)(own - old->data), old->data, own + strlen(line)) < 0)
		return false;
	if (strstr(rest, "\n" SITE_OPENING)) {
		*ret = rest;
		return true;
	}
	bool is_bare = matches_pattern(NO_SITES, rest);
	free(rest);
	*ret = NULL;
	return is_bare;
}
