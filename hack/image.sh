#!/bin/bash
# Usage: image.sh NAME:TAG PROGRAMS ARCHIVE
#
# Packs the agent and the binder in the directory PROGRAMS as an image that docker,
# podman, skopeo and containerd can load. It needs no builder, root or registry: the
# only other files are the glibc of the compiler CC, which the programs were linked against.
# For another architecture than this machine's, set CC and GOARCH.
# The Dockerfile's last stage has the same layout and settings.
set -euo pipefail
name=$1 programs=$2 archive=$3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
umask 022

install -D -t "$root/usr/local/bin" "$programs"/gpuberth-{agent,binder}
install -D -m 644 -t "$root/usr/share/doc/gpuberth" "$(dirname "$0")/../LICENSE"
install -d -m 1777 "$root/tmp"
if [[ -f $programs/THIRD_PARTY_LICENSES ]]; then
	install -m 644 -t "$root/usr/share/doc/gpuberth" "$programs/THIRD_PARTY_LICENSES"
fi
if [[ -f /usr/share/doc/libc6/copyright ]]; then
	install -D -m 644 -t "$root/usr/share/doc/libc6" /usr/share/doc/libc6/copyright
fi

cc=${CC:-gcc}
loader=$(readelf --program-headers "$programs/gpuberth-agent" | sed -n 's/.*interpreter: \(.*\)]/\1/p')
if [[ $loader != */ld-linux* ]]; then
	echo "image.sh: the agent is not linked against glibc, which NVIDIA's library needs; build the Dockerfile instead" >&2
	exit 1
fi
install -D "$($cc -print-file-name="${loader##*/}")" "$root$loader"
linked=$(readelf --dynamic "$root"/usr/local/bin/* | sed -n 's/.*(NEEDED).*\[\(lib.*\)]/\1/p' | sort -u)
# NVML, which the agent loads from the host, needs the other four.
for library in $linked libdl.so.2 libm.so.6 libpthread.so.0 librt.so.1; do
	install -D "$($cc -print-file-name="$library")" "$root/lib/$library"
done

pack() {
	tar --create --sort=name --owner=0 --group=0 --numeric-owner --mtime=@0 "$@"
}

digest() {
	sha256sum "$1" | cut -d ' ' -f 1
}

cd "$work"
(cd root && pack --file ../layer.tar -- *)
cat >config.json <<JSON
{
  "architecture": "$(go env GOARCH)",
  "os": "linux",
  "config": {
    "User": "65532:65532",
    "Env": ["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"],
    "Labels": {
      "org.opencontainers.image.title": "gpuberth",
      "org.opencontainers.image.description": "GPUs for KubeVirt VMs: the node agent and the binder",
      "org.opencontainers.image.licenses": "Apache-2.0",
      "org.opencontainers.image.version": "${name##*:}"
    }
  },
  "rootfs": {"type": "layers", "diff_ids": ["sha256:$(digest layer.tar)"]}
}
JSON
config=$(digest config.json).json
mv config.json "$config"
gzip --no-name layer.tar
echo "[{\"Config\": \"$config\", \"RepoTags\": [\"$name\"], \"Layers\": [\"layer.tar.gz\"]}]" >manifest.json
cd - >/dev/null
pack --file "$archive" --directory "$work" manifest.json "$config" layer.tar.gz
