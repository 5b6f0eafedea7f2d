# Part of install.sh: finds a Python, or brings one.

BROUGHT_VERSION=3.12

version_of() { "$1" -I -c 'import sys, venv; print("%d.%d" % sys.version_info[:2])' 2>/dev/null; }
recent() { case $1 in 3.[1-9][0-9]) ;; *) return 1 ;; esac; }

# Prints the first Python that is recent enough, and that the service's user can be sure to reach.
system_python() (
    IFS=:
    for folder in $PATH; do
        for found in "$folder"/python3 "$folder"/python3.[1-9][0-9]; do
            case $(readlink -f "$found") in /usr/*) ;; *) continue ;; esac
            if recent "$(version_of "$found")"; then say "$found" && return; fi
        done
    done
    return 1
)

# Usage: copy_python FOLDER_OR_ARCHIVE DESTINATION. Sets $version. Runs nothing that it copies.
copy_python() {
    from=$1
    if [ ! -d "$from" ]; then
        mkdir "$scratch/unpacked"
        tar -xf "$from" -C "$scratch/unpacked" || fail 2 "$1 is not a tar archive" \
            "Give --python an interpreter, or a folder or tar archive of one"
        from=$scratch/unpacked
    fi
    for marker in "$from"/lib/python3.*/os.py "$from"/*/lib/python3.*/os.py; do
        prefix=${marker%/lib/*} version=${marker%/os.py}
        version=${version##*/python}
        if [ -f "$prefix/bin/python$version" ] && recent "$version"; then
            [ "$(cd "$prefix" && pwd -P)" != /usr ] || fail 2 "$1 holds more than a Python" \
                "Give its interpreter, /usr/bin/python$version"
            cp -RP "$prefix/." "$2"
            return
        fi
    done
    fail 2 "$1 holds no Python of 3.10 or later" "Give one that has bin/python3.N and lib/python3.N"
}

# Usage: fetch_python ARCH DESTINATION
fetch_python() {
    say "Fetching Python $BROUGHT_VERSION for $1"
    uv python install --quiet --no-bin --install-dir "$scratch/fetched" \
        "cpython-$BROUGHT_VERSION-linux-$1-gnu" || fail 3 "uv could not fetch a Python" \
        "Give --python a folder or tar archive of one"
    copy_python "$scratch/fetched" "$2"
}

# Sets $interpreter, after copying one into the release if need be.
choose_python() {
    if [ -z "$python" ] && [ -d "$source/python" ]; then python=$source/python; fi
    if [ -z "$python" ] && [ -n "$bundle_version" ]; then
        python=$(command -v "python$bundle_version") || fail 3 \
            "This bundle needs python$bundle_version, which is not here" \
            "Make a bundle that brings its own"
    fi
    if [ -f "$python" ] && version=$(version_of "$python"); then
        interpreter=$python
    elif [ -z "$python" ] && interpreter=$(system_python); then
        version=$(version_of "$interpreter")
    else
        if [ -n "$python" ]; then
            copy_python "$python" "$release/python"
        else
            has uv || fail 3 "There is no Python of 3.10 or later, and no uv to fetch one" \
                "Install uv, give --python, or run \`install.sh bundle\` on another machine"
            fetch_python "$(uname -m)" "$release/python"
        fi
        interpreter=$release/python/bin/python$version
        version_of "$interpreter" >/dev/null || fail 3 "That Python does not run on this machine" \
            "Give one for $(uname -m) and this C library"
    fi
    recent "$version" || fail 2 "$python is Python $version" "Give 3.10 or later"
    [ "${bundle_version:-$version}" = "$version" ] || fail 2 \
        "This bundle is for Python $bundle_version, not $version" "Leave out --python"
}
