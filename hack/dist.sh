#!/bin/bash
# Makes a release in dist/. Run it through `make dist`, which sets its variables.
set -euo pipefail
: "${VERSION:?}" "${IMAGE:?}" "${PLATFORMS:?}" "${RELEASE_URL:?}" "${GO:?}" "${HELM:?}" "${BUILD_TAGS:?}"
version=${VERSION#v}
module=$($GO list -m)
native=$($GO env GOHOSTOS)/$($GO env GOHOSTARCH)
skipped=()

fail() {
	echo "make dist: $*" >&2
	exit 1
}

check() {
	local number='(0|[1-9][0-9]*)' platform
	# An image's tag cannot hold SemVer's "+".
	[[ $version =~ ^$number\.$number\.$number(-[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?$ ]] ||
		fail "VERSION is \"$VERSION\"; it must be like 1.2.3 or 1.2.3-rc.1"
	[[ $IMAGE =~ ^([A-Za-z0-9.-]+(:[0-9]+)?/)?[a-z0-9][a-z0-9._/-]*$ ]] ||
		fail "IMAGE is \"$IMAGE\"; it must be a repository in lower case and without a tag, such as REGISTRY/gpuberth"
	[[ $RELEASE_URL =~ ^https?://[^[:space:]\"\\]+$ ]] ||
		fail "RELEASE_URL is \"$RELEASE_URL\"; it must be an http or https URL"
	for platform in $PLATFORMS; do
		grep -qxF -- "$platform" <<<"$($GO tool dist list)" ||
			fail "PLATFORMS has \"$platform\"; it must list pairs such as linux/amd64, with spaces between"
		if [[ $platform == linux/a[mr][dm]64 ]] && ! compiler "$platform" >/dev/null; then
			fail "the agent for $platform needs a C cross compiler and its glibc; on Debian, install crossbuild-essential-${platform#*/}"
		fi
	done
	[[ $native == linux/* ]] || fail "a release is made on Linux; here, run: go install ./cmd/kubectl-gpuberth"
}

# build DIRECTORY PACKAGE...
build() {
	$GO build -tags "$BUILD_TAGS" -ldflags "-s -w -X $module/internal/version.stamped=$version" -o "$1/" "${@:2}"
}

# licenses PACKAGE... prints the notices of the modules that are linked into them.
licenses() {
	local name dir file
	{
		echo "Go $($GO env GOROOT)"
		$GO list -deps -tags "$BUILD_TAGS" -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' "$@" | sort -u
	} | while read -r name dir; do
		for file in "$dir"/{LICEN[CS]E,COPYING,NOTICE}*; do
			if [[ -f $file ]]; then
				printf '\n==== %s: %s\n\n' "$name" "${file##*/}"
				cat "$file"
			fi
		done
	done
}

archive_name() {
	echo "gpuberth_${version}_${1/\//_}.tar.gz"
}

# compiler PLATFORM prints the C compiler that the agent needs there, or fails if this machine has none.
compiler() {
	case $1 in
	"$native") $GO env CC ;;
	linux/amd64) command -v x86_64-linux-gnu-gcc ;;
	linux/arm64) command -v aarch64-linux-gnu-gcc ;;
	*) return 1 ;;
	esac
}

archive() {
	local platform=$1 stage=$work/$1 programs=(./cmd/kubectl-gpuberth) cc
	cc=$(compiler "$platform") || true
	local -x GOOS=${1%/*} GOARCH=${1#*/}
	if [[ $platform != "$native" && $cc ]]; then
		# With Go's own resolver, the builds with and without cgo share their compiled libraries.
		local BUILD_TAGS=$BUILD_TAGS,netgo,osusergo
	fi
	echo "Building for $platform; the first time takes minutes"
	CGO_ENABLED=0 build "$stage" "${programs[@]}"
	if [[ $cc ]]; then
		CGO_ENABLED=1 CC=$cc build "$stage" ./cmd/gpuberth-{agent,binder}
		programs+=(./cmd/gpuberth-{agent,binder})
	elif [[ $GOOS == linux ]]; then
		skipped+=("the agent, the binder and the image for $platform, which must be built on such a machine")
	fi
	licenses "${programs[@]}" >"$stage/THIRD_PARTY_LICENSES"
	cp LICENSE "$stage"
	(cd "$stage" && tar --create --gzip --owner=0 --group=0 --numeric-owner --file "$out/$(archive_name "$platform")" -- *)
	if [[ $cc ]]; then
		CC=$cc hack/image.sh "$IMAGE:$version" "$stage" "$out/gpuberth-image-$version-$GOARCH.tar"
	fi
}

chart() {
	cp -r deploy/chart "$work/chart"
	sed -i "/^image:/,/^[a-z]/ s|^  repository: .*|  repository: \"$IMAGE\"|" "$work/chart/values.yaml"
	"$HELM" package "$work/chart" --version "$version" --app-version "$version" --destination "$out" >/dev/null
	{
		cat <<-YAML
			# gpuberth $version, with the chart's default values. Apply it with kubectl apply --server-side.
			apiVersion: v1
			kind: Namespace
			metadata: {name: gpuberth-system, labels: {pod-security.kubernetes.io/enforce: privileged}}
		YAML
		"$HELM" template gpuberth "$out/gpuberth-$version.tgz" --namespace gpuberth-system --include-crds --no-hooks
	} >"$out/install.yaml"
}

# krew wants the manifest to have the plugin's name.
krew() {
	local platform file program
	cat <<YAML
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: gpuberth
spec:
  version: v$version
  homepage: https://$module
  shortDescription: Explain the GPUs of KubeVirt VMs
  description: |
    Shows which GPUs are free, held or faulty, what a tenant's budget leaves,
    and why a VM waits, in a cluster that runs gpuberth.
  platforms:
YAML
	for platform in $PLATFORMS; do
		file=$(archive_name "$platform") program=kubectl-gpuberth$(GOOS=${platform%/*} GOARCH=${platform#*/} $GO env GOEXE)
		cat <<YAML
  - selector:
      matchLabels: {os: ${platform%/*}, arch: "${platform#*/}"}
    uri: "${RELEASE_URL%/}/$file"
    sha256: "$(sha256sum "$out/$file" | cut -d ' ' -f 1)"
    bin: $program
    files:
    - {from: $program, to: .}
    - {from: LICENSE, to: .}
    - {from: THIRD_PARTY_LICENSES, to: .}
YAML
	done
}

check
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
out=$work/dist
mkdir "$out"
chart
for platform in $PLATFORMS; do
	archive "$platform"
done
krew >"$out/gpuberth.yaml"
(cd "$out" && sha256sum -- * >../checksums.txt && mv ../checksums.txt .)
rm -rf dist
mv "$out" dist

echo "gpuberth $version is in dist/:"
(cd dist && du -h -- *)
for what in "${skipped[@]}"; do
	echo "Skipped: $what."
done
