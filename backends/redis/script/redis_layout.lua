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

-- The answer to give for a command's `failure`, before anything has changed. It leaves out the name
-- by which the client knows an error from the middle of a script.
local function refusal_of(failure, code, what)
  if failure:find('READONLY', 1, true) then
    code = 'READONLY'
  elseif failure:find('MISCONF', 1, true) or failure:find('NOREPLICAS', 1, true) then
    code = 'UNWRITABLE'
  end
  return redis.error_reply(code .. ' it refuses ' .. what .. ': ' .. failure:gsub('user_script', ''))
end

-- Returns the epoch, or false, and the error to answer with unless the two keys belong together.
local function read_epoch()
  local head = call('HMGET', records, EPOCH, FORMAT)
  local format, marked = head[2], call('ZSCORE', order, FORMAT)
  if format and format ~= '1' then
    return false, redis.error_reply('UNFIT ' .. records .. ' is from a later version of kvgate')
  elseif not format ~= not marked then
    return false, redis.error_reply(string.format(
      'UNFIT %s is gone, but not %s: restore the one, or delete the other',
      format and order or records, format and records or order))
  end
  return head[1]
end

-- Redis refuses only a script's first write, so one that changes nothing goes first, and the rest
-- are all or nothing. Returns as read_epoch does, and then whether memory is full.
local function begin_writing()
  local epoch, refusal = read_epoch()
  if refusal then
    return false, refusal
  end
  local created = redis.pcall('HSETNX', records, FORMAT, '1')
  local failure = type(created) == 'table' and created.err
  local full = failure and failure:find('OOM', 1, true) ~= nil
  if full then
    -- A delete is allowed all the same, and counts as the first write.
    call('HDEL', records, SCRATCH)
    created = call('HSETNX', records, FORMAT, '1')
  elseif failure then
    return false, refusal_of(failure, 'UNWRITABLE', 'writes')
  end
  -- Neither key is ever empty, and so gone: in a slot that is moving, a missing key stops a script.
  if created == 1 then
    call('ZADD', order, 0, FORMAT)
  end
  return epoch, nil, full
end

