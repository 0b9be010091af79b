-- What every script starts with. layout.h draws the two keys.
local records, order = KEYS[1], KEYS[2]
local EPOCH, FORMAT, SCRATCH = '\0epoch', '\0format', '\0scratch'
local TERMS, POSTING, RECORD_COUNT, BYTE_COUNT = '\1', '\2', '\3', '\4'
local HEADER_BYTES, ZERO = 20, '\0\0\0\0\0\0\0\0'
local call, unpack_bytes = redis.call, struct.unpack

-- For 64-bit big-endian numbers, which neither a double nor the locale's order of strings can hold.
local function below(a, b)
  local a_high, a_low = unpack_bytes('>I4I4', a)
  local b_high, b_low = unpack_bytes('>I4I4', b)
  return a_high < b_high or (a_high == b_high and a_low < b_low)
end

local function key_of_posting(posting)
  local escaped_bytes = unpack_bytes('>I2', posting, #posting - 1)
  return (posting:sub(-4 - escaped_bytes, -5):gsub('%z\255', '\0'))
end

-- Redis refuses only a script's first write, so one that changes nothing goes first, and the rest
-- are all or nothing. Returns the error to answer with, if any, and whether memory is full.
local function begin_writing()
  local created = redis.pcall('HSETNX', records, FORMAT, '1')
  local failure = type(created) == 'table' and created.err
  local full = failure and failure:find('OOM', 1, true) ~= nil
  if full then
    -- A delete is allowed all the same, and counts as the first write.
    call('HDEL', records, SCRATCH)
    created = call('HSETNX', records, FORMAT, '1')
  elseif failure then
    local code = failure:find('READONLY', 1, true) and 'READONLY ' or 'UNWRITABLE '
    return redis.error_reply(code .. failure:gsub('@?user_script', 'script'))
  end
  -- Neither key is ever empty, and so gone: in a slot that is moving, a missing key stops a script.
  if created == 1 then
    call('ZADD', order, 0, FORMAT)
  end
  return nil, full
end

