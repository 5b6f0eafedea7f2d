#!/bin/sh
# Runs in a guest. The agent says nothing until a script ends, so only these lines on the console
# tell a script that is starved of CPU from a kernel that hangs.
while sleep 30; do
    read -r uptime _ </proc/uptime
    read -r cpu </proc/pressure/cpu
    read -r memory </proc/pressure/memory
    echo "pulse at $uptime s; cpu: $cpu; memory: $memory"
done >/dev/ttyS0
