# shellcheck shell=bash
# What the scripts in this folder share.
set -euo pipefail

# shellcheck disable=SC2034
checkout=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")

fail() {
    echo "docker/${0##*/}: error: $*" >&2
    exit 2
}

# A script's help is the comment under its first line.
usage() {
    sed -n '2,/^$/s/^# \?//p' "$0"
}

# check_arguments FEWEST ARGUMENTS...
check_arguments() {
    if [[ ${2-} == -h || ${2-} == --help ]]; then
        usage
        exit 0
    elif (($# <= $1)); then
        usage >&2
        exit 2
    fi
}

need_program() {
    command -v "$1" >/dev/null || fail "$1 is not installed, or not on PATH."
}

# absolute_folder FOLDER [OPTION OF realpath]
absolute_folder() {
    [[ -d $1 ]] || fail "'$1' is not a folder."
    realpath "${@:2}" -- "$1"
}
