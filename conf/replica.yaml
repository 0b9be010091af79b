# A replica of conf/primary.yaml. `kvgate promote conf/replica.yaml` makes the two change places.
data_dir: data/replica
listen:
  tarantool: 127.0.0.1:3302
  riak_http: 127.0.0.1:8099
  admin: 127.0.0.1:8081
stores:
  main: { type: log } # It need not have the primary's type.
routes:
  - { match: "*", store: main }
replication: { listen: 127.0.0.1:7071, primary: 127.0.0.1:7070 }
