#!/bin/sh
# Stands in for nvcc's cudafe++ and cicc. They hash the source file's real path into the names of
# internal kernels and variables, so they are told a path that is the same on every machine.
previous=
for word; do
  shift
  if [ "$previous" = --orig_src_path_name ] && [ -n "$ARCHWRIGHT_WORK" ]; then
    word=/archwright${word#"$ARCHWRIGHT_WORK"}
  fi
  set -- "$@" "$word"
  previous=$word
done
exec "$0.real" "$@"
