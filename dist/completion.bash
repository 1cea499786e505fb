# shellcheck shell=bash
# Completion for tlssep(1). It takes its words from --help, so it knows no command by name.

_tlssep() {
	local current=${COMP_WORDS[COMP_CWORD]} command=${COMP_WORDS[0]/#\~\//$HOME/} words='' i
	COMPREPLY=()

	# After "--" comes another program's command line.
	for ((i = 2; i < COMP_CWORD; i++)); do
		if [[ ${COMP_WORDS[i]} == -- ]]; then
			declare -F _command_offset >/dev/null && _command_offset $((i + 1))
			return
		fi
	done

	if ((COMP_CWORD == 1)); then
		words="--help --version $("$command" --help | sed -n 's/^  \([a-z]\+\)  .*/\1/p')"
	elif [[ $current == -* ]]; then
		words="--help $("$command" "${COMP_WORDS[1]}" --help | grep -o -e '--[a-z][a-z-]*')"
	elif ((COMP_CWORD == 2)); then
		# The verbs are the lower-case words of the usage line, after the command's name.
		words=$("$command" "${COMP_WORDS[1]}" --help |
			sed -E '2,$d; s/^(\S+ ){3}//; s/--\S+//g; s/[^a-z]+/ /g')
	fi 2>/dev/null
	mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}

complete -o default -F _tlssep tlssep
