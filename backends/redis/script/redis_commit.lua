-- Checks and applies each argument as a commit of its own. commit.c packs them.
-- Answers with the epoch, then for each commit 0 or {refusal, write, index, key}.
local FENCED, FULL, OTHER_VERSION, DUPLICATE = 1, 2, 3, 4
local PUT, DELETE = 0, 1
local ANY_VERSION, NO_TERMS = '\255\255\255\255\255\255\255\255', ''
local HOLDERS_A_PAGE = 8

local epoch, refusal, full = begin_writing()
if refusal then
  return refusal
end
local record_changes, byte_changes = {}, {} -- By table.

local function is_live(record, now)
  local expiry = record:sub(9, 16)
  return expiry == ZERO or below(now, expiry)
end

-- The key of a live record, outside this commit, that has a posting which starts with `claim`.
local function holder_of(claim, table_id, written, now)
  local from = '[' .. claim
  repeat
    local postings = call('ZRANGEBYLEX', order, from, '+', 'LIMIT', 0, HOLDERS_A_PAGE)
    for _, posting in ipairs(postings) do
      if posting:sub(1, #claim) ~= claim then
        return nil
      end
      local key = key_of_posting(posting)
      if not written[table_id .. key] and is_live(call('HGET', records, table_id .. key), now) then
        return key
      end
      from = '(' .. posting
    end
  until #postings < HOLDERS_A_PAGE
end

local function find_duplicate(writes, now)
  local written, claimed = {}, {}
  for _, write in ipairs(writes) do
    written[write.field] = true
  end
  for position, write in ipairs(writes) do
    local claims, at = write.claims, 1
    while at <= #claims do
      local index, claim
      index, claim, at = unpack_bytes('>I4I4c0', claims, at)
      local holder = claimed[claim] or holder_of(claim, write.table_id, written, now)
      if holder then
        return { DUPLICATE, position - 1, index, holder }
      end
      claimed[claim] = write.field:sub(#write.table_id + 1)
    end
  end
end

local function set_of(terms)
  local postings, at = {}, 1
  while at <= #terms do
    local posting
    posting, at = unpack_bytes('>I4c0', terms, at)
    postings[posting] = true
  end
  return postings
end

local function replace_terms(field, old_terms, new_terms)
  local old, new = set_of(old_terms), set_of(new_terms)
  for posting in pairs(old) do
    if not new[posting] then
      call('ZREM', order, posting)
    end
  end
  for posting in pairs(new) do
    if not old[posting] then
      call('ZADD', order, 0, posting)
    end
  end
  if new_terms == NO_TERMS then
    call('HDEL', records, TERMS .. field)
  else
    call('HSET', records, TERMS .. field, new_terms)
  end
end

local function resize(table_id, record_change, byte_change)
  record_changes[table_id] = (record_changes[table_id] or 0) + record_change
  byte_changes[table_id] = (byte_changes[table_id] or 0) + byte_change
end

local function apply(write)
  local field, table_id, old_bytes = write.field, write.table_id, write.old_bytes
  local key_less_header = #field - #table_id - HEADER_BYTES
  if write.kind == PUT then
    call('HSET', records, field, write.record)
    if old_bytes then
      resize(table_id, 0, #write.record - old_bytes)
    else
      call('ZADD', order, 0, field)
      resize(table_id, 1, key_less_header + #write.record)
    end
  elseif not old_bytes then
    return
  elseif write.kind == DELETE then
    call('HDEL', records, field)
    call('ZREM', order, field)
    resize(table_id, -1, -key_less_header - old_bytes)
  end
  if write.terms ~= write.old_terms then
    replace_terms(field, write.old_terms, write.terms)
  end
end

local function commit(packed)
  local known_epoch, now, needs_room, at = unpack_bytes('>c8c8B', packed)
  if known_epoch ~= epoch and known_epoch ~= ZERO and (not epoch or below(known_epoch, epoch)) then
    return { FENCED }
  elseif full and needs_room == 1 then
    return { FULL }
  end
  local writes, any_claims = {}, false
  while at <= #packed do
    local kind, expected, table_id, field, record, terms, claims
    kind, expected, table_id, field, record, terms, claims, at =
      unpack_bytes('>Bc8Bc0I4c0I4c0I4c0I4c0', packed, at)
    local stored = call('HMGET', records, field, TERMS .. field)
    local old = stored[1]
    if expected ~= ANY_VERSION and expected ~= (old and old:sub(1, 8) or ZERO) then
      return { OTHER_VERSION, #writes }
    end
    if claims ~= NO_TERMS then
      local claimant = kind == PUT and record or old
      claims = claimant and is_live(claimant, now) and claims or NO_TERMS
      any_claims = true
    end
    writes[#writes + 1] = {
      kind = kind, table_id = table_id, field = field, record = record, terms = terms,
      claims = claims, old_bytes = old and #old, old_terms = stored[2] or NO_TERMS,
    }
  end
  local duplicate = any_claims and find_duplicate(writes, now)
  if duplicate then
    return duplicate
  end
  for position = 1, #writes do
    apply(writes[position])
  end
  return 0
end

local answers = { epoch }
for position = 1, #ARGV do
  answers[position + 1] = commit(ARGV[position])
end

for table_id, change in pairs(record_changes) do
  local counter = RECORD_COUNT .. table_id
  if byte_changes[table_id] ~= 0 then
    call('HINCRBY', records, BYTE_COUNT .. table_id, string.format('%d', byte_changes[table_id]))
  end
  local count = change ~= 0 and call('HINCRBY', records, counter, string.format('%d', change))
  if count == 0 then
    call('HDEL', records, counter, BYTE_COUNT .. table_id)
    call('ZREM', order, counter)
  elseif count == change then
    call('ZADD', order, 0, counter)
  end
end
return answers
