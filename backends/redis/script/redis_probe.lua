-- Checks that the two keys belong together. With 'try' it first runs every command that the other
-- scripts use, so that none of them is stopped half way by an ACL or by a key of another type.
local TRIALS = {
  { 'HGET', records, SCRATCH },
  { 'HMGET', records, SCRATCH },
  { 'ZSCORE', order, SCRATCH },
  { 'ZRANGEBYLEX', order, '+', '+' },
  { 'ZREVRANGEBYLEX', order, '-', '-' },
  { 'HDEL', records, SCRATCH },
  { 'ZREM', order, SCRATCH },
  { 'ZADD', order, 'XX', 0, SCRATCH },
  { 'HSETNX', records, SCRATCH, 0 },
  { 'HSET', records, SCRATCH, 0 },
  { 'HINCRBY', records, SCRATCH, 0 },
  { 'HDEL', records, SCRATCH },
}

for _, trial in ipairs(ARGV[1] == 'try' and TRIALS or {}) do
  local answer = redis.pcall(unpack(trial))
  if type(answer) == 'table' and answer.err then
    return refusal_of(answer.err, 'UNFIT', trial[1] .. ' on ' .. trial[2])
  end
end
local epoch, refusal = read_epoch()
return refusal or { epoch, 0 }
