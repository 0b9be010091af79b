# A primary, which conf/replica.yaml follows on the same machine. See docs/replication.md.
data_dir: data/primary
listen:
  tarantool: 127.0.0.1:3301
  riak_http: 127.0.0.1:8098
  admin: 127.0.0.1:8080
stores:
  main: { type: memory }
routes:
  # Add `copies: 2` to answer a write only once the replica has it too.
  - { match: "*", store: main }
# Between machines, add `password`, and `tls` unless the network is trusted.
replication: { listen: 127.0.0.1:7070 }
# Any moment of the last week can be restored from this. See docs/backup.md.
archive: { folder: data/archive, retention: 7d }
