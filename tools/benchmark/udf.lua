-- The record UDF of the Aerospike workload.
function bump(rec)
    rec.n = (rec.n or 0) + 1
    aerospike:update(rec)
    return rec.v
end
