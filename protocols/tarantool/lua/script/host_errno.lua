-- The module errno.
local _, kernel = ...
local libc = kernel.host('libc')

local errno = kernel.copy(libc.errors)
errno.strerror = libc.strerror

return setmetatable(errno, {
    __call = function(_, code)
        if code then
            require('ffi').errno(code)
        end
        return require('ffi').errno()
    end,
})
