#!/bin/sh
# Usage: pool.sh BYTES_PER_SECOND...
# A parent that does not grow, with a leaking worker for each rate.
for rate; do
    /opt/specimens/leaker heap "$rate" <>/opt/specimens/input &
done
wait
