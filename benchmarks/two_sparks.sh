#!/bin/sh
# Serves one model across two virtual Sparks, each in a network namespace of its own, and asks once.
#
#     sh benchmarks/two_sparks.sh DRIVER MODEL --venv DIR [arguments of `archwright serve`]
#
# It needs iproute2 and curl, but not root. The namespaces reach nothing outside.
set -eu
if [ "${1:-}" != inside ]; then
  python "$(dirname "$0")/virtual_spark.py" "$1" true # It downloads what it needs.
  exec unshare --user --map-root-user --net --pid --fork --kill-child --mount-proc sh "$0" inside "$@"
fi
shift

# vLLM takes two processes that share /dev/shm to be on one machine.
unshare --net --mount sh -c 'mount -t tmpfs none /dev/shm && exec sleep infinity' &
holder=$!
until [ "$(cat /proc/$holder/comm)" = sleep ]; do sleep 0.1; done
second="nsenter --target $holder --net --mount --wd"
ip link add link1 type veth peer name link2 netns $holder
printf 'address add 192.168.100.1/24 dev link1\nlink set link1 up\nlink set lo up\n' | ip -batch -
printf 'address add 192.168.100.2/24 dev link2\nlink set link2 up\nlink set lo up\n' | $second ip -batch -

driver=$1
shift
set -- python "$(dirname "$0")/virtual_spark.py" "$driver" archwright serve "$@" \
  --nodes 192.168.100.1,192.168.100.2 --host 192.168.100.1
$second "$@" &
worker=$!
"$@" &
head=$!
until curl --silent --fail --noproxy '*' 192.168.100.1:8000/health; do
  kill -0 $head && kill -0 $worker || exit 1
  sleep 5
done
$second curl --silent --show-error --fail-with-body --noproxy '*' 192.168.100.1:8000/v1/completions \
  --json '{"prompt": [5, 6, 7], "max_tokens": 2}'
