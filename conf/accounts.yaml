# A gateway that other machines can reach, so its clients log in. Passwords come from the
# environment:
#
#   APP_PASSWORD=... OPERATOR_PASSWORD=... BIND=0.0.0.0 tools/run conf/accounts.yaml

data_dir: ${KVGATE_DATA:-data}

listen:
  tarantool: ${BIND:-127.0.0.1}:3301
  riak_http: ${BIND:-127.0.0.1}:8098
  admin: 127.0.0.1:8080

users:
  operator: # admin also defines spaces and sends Lua.
    password: "${OPERATOR_PASSWORD}"
    grants: { "*": admin }
  app:
    password: "${APP_PASSWORD}"
    grants: { "tarantool/*": write, "riak/*": write }
  anonymous: # Whoever has not logged in.
    grants: { "riak/default/public": read }

stores:
  hot: { type: memory }
  disk: { type: log }
  scratch: { type: memory, durability: write } # Survives a crash of kvgate, but not of the machine.

routes:
  - { match: "riak/*/sessions", store: scratch, ttl: 30m }
  - { match: "riak/*", store: disk }
  - { match: "*", store: hot }
