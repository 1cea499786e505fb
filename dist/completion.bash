# shellcheck shell=bash
# Completion for tlssep(1). It takes its words from --help, so it knows no command by name.

# Prints what may follow the words given, which are the command and perhaps a subcommand.
_tlssep_words() {
	if (($# == 1)); then
		"$1" --help | sed -n 's/^  \([a-z]\+\)  .*/\1/p'
		printf '%s\n' --help --version
	else
		"$@" --help | grep -o -e '--[a-z][a-z-]*'
		echo --help
	fi
}

_tlssep() {
	local current=${COMP_WORDS[COMP_CWORD]} command=${COMP_WORDS[0]/#\~\//$HOME/} i
	COMPREPLY=()

	# After "--" comes another program's command line.
	for ((i = 2; i < COMP_CWORD; i++)); do
		if [[ ${COMP_WORDS[i]} == -- ]]; then
			declare -F _command_offset >/dev/null && _command_offset $((i + 1))
			return
		fi
	done

	local words=
	if ((COMP_CWORD == 1)); then
		words=$(_tlssep_words "$command" 2>/dev/null)
	elif [[ $current == -* ]]; then
		words=$(_tlssep_words "$command" "${COMP_WORDS[1]}" 2>/dev/null | sort -u)
	fi
	mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}

complete -o default -F _tlssep tlssep
