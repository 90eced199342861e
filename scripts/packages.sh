#!/bin/sh
# packages.sh PACKAGE...: installs those of these Debian or Ubuntu packages that are missing.
# Where there is no apt it installs nothing: it looks for each, and names those that are missing.
set -eu

# has_header MODULE HEADER
has_header() {
    # shellcheck disable=SC2046,SC2086 # lists of words
    echo "#include <$2>" |
        ${CC:-cc} ${CPPFLAGS-} $(${PKG_CONFIG:-pkg-config} --cflags "$1" 2>/dev/null) -E - >/dev/null 2>&1
}

has_program() {
    command -v "$1" >/dev/null
}

is_installed() {
    if [ -n "$apt" ]; then
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null)" = installed ]
        return
    fi
    case $1 in
    gcc | libc6-dev) has_header libc stdio.h ;;
    g++) has_program c++ ;;
    make) has_program gmake || make --version 2>/dev/null | { read -r word _ && [ "$word" = GNU ]; } ;;
    libcjson-dev) has_header libcjson cjson/cJSON.h ;;
    libzstd-dev) has_header libzstd zstd.h ;;
    procps) has_program pgrep ;;
    librsvg2-bin) has_program rsvg-convert ;;
    python3-venv) has_program python3 ;;
    *) has_program "$1" ;;
    esac
}

homebrew_name() {
    case $1 in
    gcc | g++ | libc6-dev | procps) ;;
    libcjson-dev) echo cjson pkgconf ;;
    libzstd-dev) echo zstd pkgconf ;;
    bats) echo bats-core ;;
    librsvg2-bin) echo librsvg ;;
    pkg-config) echo pkgconf ;;
    python3-venv) echo python ;;
    *) echo "$1" ;;
    esac
}

apt=$(command -v apt-get) || true
missing=
for package; do
    is_installed "$package" || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

if [ -z "$apt" ]; then
    formulas=$(for package in $missing; do homebrew_name "$package"; done | tr ' ' '\n' | sort -u | xargs)
    echo "Please install these packages, and run this again. Debian calls them:$missing" >&2
    [ -z "$formulas" ] || echo "With Homebrew: brew install $formulas" >&2
    case $missing in *' gcc'* | *' g++'*) echo "On macOS, for the compiler: xcode-select --install" >&2 ;; esac
    exit 1
fi

echo "Installing:$missing" >&2
sudo=
[ "$(id -u)" = 0 ] || sudo=sudo
$sudo apt-get update -qq
# shellcheck disable=SC2086 # a list of words
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing >/dev/null
