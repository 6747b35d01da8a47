#!/bin/sh
# Runs the server, and stays until its plugins have exited too. A container ends with its first process, which would
# kill a plugin between spending a refresh token and saving the next one.

# The server holds this lock, and every plugin inherits it. The bridge replaces descriptors 3 and 4, so it is on 9.
lock=$(mktemp) || exit
(flock 9 && exec "$@") 9>"$lock" &
server=$!

wait_and_exit() {
  wait "$server"
  status=$?
  flock --wait 55 "$lock" true
  rm "$lock"
  exit "$status"
}

trap 'trap "" TERM INT; kill "$server"; wait_and_exit' TERM INT
wait_and_exit
