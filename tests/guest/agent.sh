#!/bin/sh
# Usage: agent.sh SERIAL_PORT
# Runs in a guest. Each line that arrives is a script in base64; the answer is its output and
# its errors, likewise, and a closing line with its exit status.
exec <>"$1" >&0
stty raw -echo
work=$(mktemp -d)
printf '\n@status 0\n'
while read -r script; do
    echo "$script" | base64 -d >"$work/script"
    bash -e "$work/script" </dev/null >"$work/stdout" 2>"$work/stderr"
    status=$?
    for stream in stdout stderr; do
        base64 "$work/$stream" | sed "s/^/@$stream /"
        rm "$work/$stream" # What the script left running may still write to it.
    done
    echo "@status $status"
done
