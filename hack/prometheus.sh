#!/bin/bash
# Usage: prometheus.sh DIR
#
# Puts prometheus and promtool in DIR. They come from PATH if both are there, and
# otherwise out of the distribution's package, which is not installed: that would start a service.
set -euo pipefail
mkdir -p "$1"
dir=$(realpath "$1")
if prometheus=$(type -P prometheus) && promtool=$(type -P promtool); then
	ln -sf "$prometheus" "$promtool" "$dir"
	exit
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
# Newer distributions give promtool a package of its own.
for program in prometheus promtool; do
	if [[ ! -e usr/bin/$program ]]; then
		if ! output=$(apt-get download "$program" 2>&1); then
			echo "prometheus.sh: put prometheus and promtool on PATH, or run apt-get update: $output" >&2
			exit 1
		fi
		dpkg-deb --extract "$program"_*.deb .
	fi
done
mv usr/bin/{prometheus,promtool} "$dir"
