# What tools/run serves. docs/configuration.md describes every key, and
# `kvgate check conf/kvgate.yaml` says where each route leads.

data_dir: data # A relative path starts at this file's folder.

# Only the listeners named here are opened. These are on loopback and there are no users, so
# programs on this machine need no login. accounts.yaml opens the gateway to other machines.
listen:
  tarantool: 127.0.0.1:3301
  riak_http: 127.0.0.1:8098
  riak_pb: 127.0.0.1:8087
  aerospike: 127.0.0.1:3000
  fdb: 127.0.0.1:4500
  things: 127.0.0.1:8070
  admin: 127.0.0.1:8080 # The dashboard, /metrics and /api

# Both acknowledge a write only once it is on the disk.
stores:
  hot: { type: memory } # Records in RAM.
  disk: { type: log } # Only keys in RAM, so the data may be far larger than memory.

# The first route that matches a new collection's name places it. * matches any run of characters.
routes:
  - { match: "riak/*", store: disk }
  - { match: "*", store: hot }

aerospike:
  namespaces: [test]

riak:
  bucket_types:
    counters: { datatype: counter }
    sets: { datatype: set }
    maps: { datatype: map }
    siblings: { allow_mult: true }
