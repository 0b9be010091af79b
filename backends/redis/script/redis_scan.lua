-- One page of an index. The argument is packed by scan.c.
-- Answers with the epoch, then {more, member, record, member, record...}.
local MEMBERS_A_STEP = 128
-- Redis serves nobody else meanwhile, and reads a value even to give its header.
local MOST_READ_BYTES = 8 * 1024 * 1024

local epoch, refusal = read_epoch()
if refusal then
  return refusal
end
local reverse, with_values, most_rows, most_bytes, framing_bytes, table_id, low, high =
  unpack_bytes('>BBI4I4BBc0I4c0I4c0', ARGV[1])
local command, from, to = 'ZRANGEBYLEX', '[' .. low, '(' .. high
if reverse == 1 then
  command, from, to = 'ZREVRANGEBYLEX', to, from
end
local secondary = low:sub(1, 1) == POSTING
local page, rows, bytes, read_bytes = { 0 }, 0, 0, 0
local answer = { epoch, page }

repeat
  local wanted = math.min(most_rows - rows + 1, MEMBERS_A_STEP)
  local members = call(command, order, from, to, 'LIMIT', 0, wanted)
  for _, member in ipairs(members) do
    if rows == most_rows or (rows > 0 and bytes >= most_bytes) or read_bytes >= MOST_READ_BYTES then
      page[1] = 1
      return answer
    end
    local record = call('HGET', records, secondary and table_id .. key_of_posting(member) or member)
    read_bytes = read_bytes + #member + #record
    if with_values == 0 then
      record = record:sub(1, HEADER_BYTES)
    end
    bytes = bytes + #member - framing_bytes + #record - HEADER_BYTES
    rows = rows + 1
    page[2 * rows], page[2 * rows + 1] = member, record
  end
  from = members[wanted] and '(' .. members[wanted]
until not from
return answer
