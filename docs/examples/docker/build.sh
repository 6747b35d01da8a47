#!/bin/sh
# Makes the plugins folder run in an image that has no Node. Run it in that folder, at the path that the server sees.
set -eu

npm install --omit=dev

# Unlike cp, install can replace a file that a running server is using.
install "$(node -p process.execPath)" node

# Every script in this folder is a plugin. Keep other modules in a subfolder.
for script in *.mjs; do
  cc -O2 -shared -fPIC -pthread -DBRIDGE_NODE="\"$PWD/node\"" -o "${script%.mjs}.so" \
    node_modules/provider-plugin-kit/dist/bridge.c -ldl
done
