#!/usr/bin/busybox sh
# Process 1 of the guest. The first serial port has the kernel's log, the second
# the tests' output, and the third their exit status.
set -e
export PATH=/usr/bin:/usr/sbin
busybox mkdir -p /proc /sys /tmp /usr/sbin
busybox mount -t proc proc /proc
busybox --install -s
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
ip link set lo up

# A port forgets its settings when it is closed.
exec 3>/dev/ttyS1 4>/dev/ttyS2
stty raw <&3
status=0
xargs -0 /kernel.test </arguments >&3 2>&3 || status=$?
printf %d "$status" >&4

# stty returns when the port has drained.
stty raw <&3
stty raw <&4
poweroff -f
