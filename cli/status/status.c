/* tlssep status: the live contexts, for people, for scripts or for Prometheus. */
#include "cli/admin/commands.h"
#include "cli/status/show.h"

enum exit_code run_status(int argc, char **argv)
{
	static const struct option known[] = {
		{ "connections", no_argument, NULL, 'c' },
		{ "json", no_argument, NULL, 'j' },
		{ "prometheus", no_argument, NULL, 'p' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	bool with_connections = false, as_json = false, as_metrics = false;

	for (;;) {
		int option = next_option(argc, argv, known);

		if (option == -1)
			break;
		if (option == 'c')
			with_connections = true;
		else if (option == 'j')
			as_json = true;
		else
			as_metrics = true;
	}
	if (optind < argc)
		return refuse(EXIT_USAGE, "status takes only options");
	if (as_metrics && (with_connections || as_json))
		return refuse(EXIT_USAGE, "--prometheus goes with no other option");

	calls_begin(STATUS_PATIENCE_MS);
	give_up_root();
	struct survey survey = survey_contexts();
	survey_connections(&survey, with_connections);
	if (as_metrics)
		show_metrics(&survey);
	else if (as_json)
		show_json(&survey, with_connections);
	else
		show_table(&survey, with_connections);
	return EXIT_OK;
}
