#!/bin/bash
# Usage: kernel.sh CACHE_DIR MODULE...
#
# Unpacks Debian's current kernel below CACHE_DIR, installing nothing, and
# prints a directory that holds vmlinuz and, under root/, the MODULEs and mtty.
# mtty is the kernel's sample mdev driver, which Debian ships only as source.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
mkdir -p "$1"
cache=$(realpath "$1")
shift

# dependencies PACKAGE PREFIX
dependencies() {
	apt-cache depends "$1" | sed -n "s/^ *Depends: \($2[^ ]*\)$/\1/p"
}

image=$(dependencies linux-image-amd64 linux-image- || true)
if [[ -z $image ]]; then
	echo "kernel.sh: apt does not know Debian's linux-image-amd64; run apt-get update" >&2
	exit 1
fi
release=${image#linux-image-}
result=$cache/$release-$({ cat "$0" && echo "$@"; } | sha256sum | cut -c1-8)
if [[ -d $result ]]; then
	echo "$result"
	exit
fi

work=$(mktemp -d "$cache/work.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"
echo "kernel.sh: fetching Linux $release and building mtty, once" >&2
headers=linux-headers-$release
source=linux-source-$(cut -d. -f1,2 <<<"$release")
version=$(apt-cache show --no-all-versions "$headers" | sed -n 's/^Version: //p')
mapfile -t kbuild < <(dependencies "$headers" 'linux-\(headers\|kbuild\)-')
apt-get -qq -o APT::Sandbox::User=root download "$image" "$headers" "${kbuild[@]}" "$source=$version" >&2
printf '%s\n' ./*.deb | xargs -P 2 -I{} dpkg-deb --extract {} tree
[[ -d tree/lib ]] || ln -s usr/lib tree/lib
modules=lib/modules/$release

mkdir mtty
tar -xOf "tree/usr/src/$source.tar.xz" --occurrence "$source/samples/vfio-mdev/mtty.c" >mtty/mtty.c
echo 'obj-m := mtty.o' >mtty/Kbuild
# The headers' own Makefile expects to be in /usr/src; the common one does not.
MAKEFLAGS='' make -s -C tree/usr/src/linux-headers-*-common O="$work/tree/usr/src/$headers" M="$work/mtty" \
	CONFIG_DEBUG_INFO_BTF_MODULES= modules >&2
cp mtty/mtty.ko "tree/$modules"

depmod -b tree "$release"
mkdir -p out/root/usr
cp "tree/boot/vmlinuz-$release" out/vmlinuz
cd tree
modprobe -C /dev/null -d . -S "$release" --show-depends -a mtty "$@" |
	grep -o "$modules/[^ ]*" | sort -u | xargs cp --parents -t ../out/root/usr "$modules"/modules.{order,builtin*}
depmod -b ../out/root/usr "$release"
mv -T ../out "$result"
echo "$result"
