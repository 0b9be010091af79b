-- Raises the epoch to at least the argument. Answers as a batch does, with nothing in it.
local epoch, refusal = begin_writing()
if refusal then
  return refusal
end
if not epoch or below(epoch, ARGV[1]) then
  call('HSET', records, EPOCH, ARGV[1])
end
return { false, 0 }
