#!/bin/bash
# Usage: kubernetes.sh VERSION DIR
#
# Links Kubernetes' programs into DIR. They come from KUBEBUILDER_ASSETS or PATH
# if the control plane and kubectl are all there. Otherwise VERSION is installed
# in the user's cache directory: by micromamba where that exists, and else from
# the official release.
set -euo pipefail
version=$1 dir=$2
needed=(kube-apiserver kube-scheduler kube-controller-manager kubectl)
# Only the tests on real kubelets need this one.
programs=("${needed[@]}" kubelet)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/gpuberth/kubernetes-$version
release=${KUBERNETES_RELEASE_URL:-https://dl.k8s.io/release}

locate() {
	PATH=$search type -P "$1"
}

all_found() {
	local program
	for program in "${needed[@]}"; do
		locate "$program" >/dev/null || return 1
	done
}

download() {
	local arch program url
	arch=$(go env GOHOSTARCH)
	mkdir -p "$cache/bin"
	for program in "${programs[@]}"; do
		url=$release/v$version/bin/linux/$arch/$program
		echo "Downloading $url"
		curl --fail --location --progress-bar --retry 3 --output "$cache/bin/$program" "$url"
		echo "$(curl --fail --location --silent --show-error --retry 3 "$url.sha256")  $cache/bin/$program" | sha256sum --check --quiet
		chmod +x "$cache/bin/$program"
	done
}

search=${KUBEBUILDER_ASSETS:+$KUBEBUILDER_ASSETS:}$PATH
if all_found; then
	# A kubectl beside the API server has its version; an earlier one on PATH may not.
	search=$(dirname "$(locate kube-apiserver)"):$search
else
	mkdir -p "${cache%/*}"
	exec 9>"$cache.lock"
	flock 9
	if [[ ! -e $cache/complete ]]; then
		echo "Installing Kubernetes $version in $cache"
		rm -rf "$cache"
		if type -P micromamba >/dev/null; then
			micromamba create --yes --quiet --prefix "$cache" --channel conda-forge kubernetes-{server,node,client}="$version"
		else
			download
		fi
		touch "$cache/complete"
	fi
	search=$cache/bin
fi

mkdir -p "$dir"
for program in "${programs[@]}"; do
	if path=$(locate "$program"); then
		ln -sf "$(realpath "$path")" "$dir/$program"
	fi
done
