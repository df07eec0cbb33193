#!/usr/bin/env bash
# Copies the console's libraries from npm, unchanged and with their licences. To upgrade, change a version.
set -euo pipefail
vendor=$(cd "$(dirname "$0")/.." && pwd)/services/api/ebbtide_api/static/vendor
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

take() {
    local package=$1 folder=$vendor/${1%@*}
    shift
    tar -xzf "$scratch/$(npm pack --silent --pack-destination "$scratch" "$package")" -C "$scratch"
    mkdir -p "$folder"
    for file in LICENSE "$@"; do
        install -m 644 "$scratch/package/$file" "$folder"
    done
    rm -r "$scratch/package"
}

take preact@11.3.0 dist/preact.mjs hooks/dist/hooks.mjs
take htm@3.1.1 dist/htm.mjs
