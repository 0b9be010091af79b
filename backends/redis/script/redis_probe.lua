-- Checks that the two keys belong together. With 'try' it first runs every command that the other
-- scripts use, so that none of them is stopped half way by an ACL or by a key of another type.
local TRIALS = {
  { 'HGET', records, SCRATCH },
  { 'HMGET', records, SCRATCH },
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
local PASSING = { READONLY = 'READONLY', MISCONF = 'UNWRITABLE', NOREPLICAS = 'UNWRITABLE' }

for _, trial in ipairs(ARGV[1] == 'try' and TRIALS or {}) do
  local answer = redis.pcall(unpack(trial))
  if type(answer) == 'table' and answer.err then
    local code = 'UNFIT'
    for word, passing_code in pairs(PASSING) do
      code = answer.err:find(word, 1, true) and passing_code or code
    end
    return redis.error_reply(string.format('%s it refuses %s on %s: %s', code, trial[1], trial[2],
      (answer.err:gsub('@?user_script', 'script'))))
  end
end

local format = call('HGET', records, FORMAT)
-- Any write puts the format back into a hash that was lost, so a table's count is looked for.
local listed = call('ZRANGEBYLEX', order, '[' .. RECORD_COUNT, '(' .. BYTE_COUNT, 'LIMIT', 0, 1)[1]
local function refuse_half(gone, left)
  return redis.error_reply('UNFIT ' .. gone .. ' is gone, but not ' .. left ..
    ': restore the one, or delete the other')
end
if format and format ~= '1' then
  return redis.error_reply('UNFIT ' .. records .. ' was written by a later version of kvgate')
elseif listed and not call('HGET', records, listed) then
  return refuse_half(records, order)
elseif format and not call('ZRANGEBYLEX', order, '[' .. FORMAT, '[' .. FORMAT)[1] then
  return refuse_half(order, records)
end
return { false, 0 }
