-- The module buffer: bytes between `rpos` and `wpos`, with room up to `epos`.
local _, kernel = ...
local ffi = require('ffi')

local READAHEAD = 16320
local methods = {}

function methods.size(self) return tonumber(self.wpos - self.rpos) end
function methods.unused(self) return tonumber(self.epos - self.wpos) end
function methods.capacity(self) return tonumber(self.epos - self.buf) end
function methods.pos(self) return tonumber(self.rpos - self.buf) end

function methods.reset(self)
    self.rpos, self.wpos = self.buf, self.buf
end

function methods.recycle(self)
    self.storage, self.buf = nil, ffi.cast('char *', 0)
    self.epos = self.buf
    self:reset()
end

function methods.reserve(self, size)
    if size > self:unused() then
        local used = self:size()
        local capacity = math.max(2 * (used + size), self.start_capacity)
        local storage = ffi.new('char[?]', capacity)
        ffi.copy(storage, self.rpos, used)
        self.storage, self.buf = storage, ffi.cast('char *', storage)
        self.rpos, self.wpos, self.epos = self.buf, self.buf + used, self.buf + capacity
    end
    return self.wpos
end

function methods.alloc(self, size)
    local room = self:reserve(size)
    self.wpos = room + size
    return room
end

function methods.read(self, size)
    if size > self:size() then
        error(('Attempt to read out of range bytes: needed=%d size=%d'):format(size, self:size()),
            2)
    end
    self.rpos = self.rpos + size
    return self.rpos - size
end
methods.consume = methods.read

local function ibuf(capacity)
    local self = setmetatable({start_capacity = capacity or READAHEAD}, {__index = methods})
    self:recycle()
    return self
end

return kernel.lacking({ibuf = ibuf, READAHEAD = READAHEAD}, 'buffer.', 'IBUF_SHARED static_alloc')
