-- The modules decimal and varbinary.
local core, kernel, realm = ...
local new, packed = kernel.new_decimal, kernel.to_decimal

local function scale_of(value)
    return math.max(-select(2, core.measure_decimal(packed(value))), 0)
end

local function rescaled(value, scale, downwards)
    return new(core.rescale_decimal(packed(value), scale, downwards) or packed(value))
end

local function shortened(value, scale, downwards)
    return rescaled(value, math.min(scale, scale_of(value)), downwards)
end

local decimal = {is_decimal = kernel.is_decimal, scale = scale_of}

function decimal.new(value) return new(packed(value)) end
function decimal.rescale(value, scale) return rescaled(value, scale) end
function decimal.round(value, scale) return shortened(value, scale) end
function decimal.floor(value, scale) return shortened(value, scale or 0, true) end
function decimal.ln(value) return new(core.decimal('log', packed(value))) end
function decimal.log10(value) return new(core.decimal('log', packed(value), packed(10))) end
function decimal.exp(value) return new(core.decimal('exp', packed(value))) end
function decimal.sqrt(value) return new(core.decimal('sqrt', packed(value))) end

function decimal.abs(value)
    value = new(packed(value))
    return value < 0 and -value or value
end

function decimal.precision(value)
    local digits, exponent = core.measure_decimal(packed(value))
    return math.max(digits + math.max(exponent, 0), -exponent, 1)
end

function decimal.trim(value)
    local digits, _, zeros = core.measure_decimal(packed(value))
    return shortened(value, digits == 0 and 0 or math.max(scale_of(value) - zeros, 0))
end

realm.modules.decimal = decimal

realm.modules.varbinary = {
    new = function(bytes) return core.raw(kernel.pack_bytes(bytes or '')) end,
    is = function(value) return select('#', core.payload(value)) == 1 end,
}
