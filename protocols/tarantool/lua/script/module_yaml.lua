-- The module yaml. libyaml reads; writing is here, as it follows Lua's hints and not the library's
-- choices.
local core, kernel, realm = ...
local raw_type, NULL = kernel.raw_type, kernel.NULL

local WORDS = {
    ['true'] = true, ['false'] = false, yes = true, no = false, null = NULL, Null = NULL,
    NULL = NULL, ['~'] = NULL, ['.inf'] = math.huge, ['-.inf'] = -math.huge,
    ['.nan'] = 0 / 0,
}

-- What a scalar means when it has no quotes.
local function resolve(text)
    if not rawequal(WORDS[text], nil) then
        return WORDS[text]
    end
    return string.find(text, '^-?%d+$') and kernel.to_integer(text) or tonumber(text) or text
end

---- Reading ----

local function read_scalar(kind, tag, text)
    tag = tag and tag:match(':(%a+)$')
    if tag == 'binary' then
        return core.raw(kernel.pack_bytes(core.from_base64((text:gsub('%s', '')))))
    elseif tag == 'str' or (not tag and kind ~= 'plain') then
        return text
    end
    return resolve(text)
end

local function decode(text)
    local events, at, anchors = core.yaml_events(text), 1, {}
    local function read_node()
        local kind, anchor, tag, scalar = unpack(events, at, at + 3)
        at = at + 4
        local node = {}
        if kind == 'alias' then
            return rawequal(anchors[anchor], nil) and error('yaml.decode: invalid reference', 0)
                or anchors[anchor]
        elseif scalar then
            node = read_scalar(kind, tag, scalar)
        end
        anchors[anchor] = node
        if not scalar then
            while events[at] ~= 'end' do
                local key = kind == 'seq' and #node + 1 or read_node()
                node[key] = read_node()
            end
            at = at + 4
        end
        return kind == 'map' and next(node) == nil and setmetatable(node, {__serialize = 'mapping'})
            or node
    end
    local documents = {}
    while events[at] do
        documents[#documents + 1] = read_node()
    end
    return unpack(documents)
end

---- Writing ----

local ESCAPES = {['\n'] = '\\n', ['\t'] = '\\t', ['\r'] = '\\r', ['"'] = '\\"', ['\\'] = '\\\\'}

local function string_text(text, quoted, in_flow)
    if not kernel.utf8_length(text) then
        return '!!binary ' .. core.to_base64(text)
    elseif string.find(text, '%c') then
        return '"' .. string.gsub(text, '[%c"\\]', function(character)
            return ESCAPES[character] or ('\\x%02X'):format(character:byte())
        end) .. '"'
    end
    quoted = quoted or (in_flow and text == '') or not rawequal(resolve(text), text)
        or text:sub(1, 3) == '---'
        or string.find(text, '^[%s!&*#|>@`"\'%%%[%]{},]') or string.find(text .. ' ', '^[?-] ')
        or string.find(text .. ' ', ': ', 1, true) or string.find(text, ' #', 1, true)
        or text:sub(-1) == ' ' or (in_flow and string.find(text, '[%[%]{},:?]'))
    return quoted and "'" .. string.gsub(text, "'", "''") .. "'" or text
end

local function scalar_text(value, settings, quoted, in_flow)
    local kind = raw_type(value)
    if kind == 'string' then
        return string_text(value, quoted, in_flow)
    elseif kind == 'number' and (value ~= value or math.abs(value) == math.huge) then
        return tostring(value)
    elseif kind == 'number' then
        return (value % 1 == 0 and math.abs(value) < 2 ^ 63 and '%d' or '%.14g'):format(value)
    elseif kernel.is_integer64(value) then
        return (tostring(value):gsub('U?LL', ''))
    elseif kind == 'boolean' or kernel.is_decimal(value) then
        return tostring(value)
    elseif value == nil then
        return 'null'
    elseif select('#', core.payload(value)) == 1 then
        return '!!binary ' .. core.to_base64((core.payload(value)))
    elseif core.payload(value) then
        return tostring(value)
    elseif settings.encode_use_tostring then
        return string_text(tostring(value), false, in_flow)
    end
    return settings.encode_invalid_as_nil and 'null'
        or error(("unsupported Lua type '%s'"):format(kind), 0)
end

local function length_of(members, hint)
    local count, last = 0, 0
    for key in pairs(members) do
        local is_index = raw_type(key) == 'number' and key >= 1 and key % 1 == 0
        if not is_index and (hint or 'm'):sub(1, 1) == 'm' then
            return nil
        end
        count, last = count + 1, is_index and math.max(last, key) or last
    end
    return (hint and hint:sub(1, 1) ~= 'm' or not hint and last <= math.max(2 * count, 10)) and last
        or nil
end

-- A table becomes {keys, values, is_flow, is_tuple, uses}, with no keys if it is a list, and
-- anything else {scalar}.
local function node_of(value, nodes, depth)
    if nodes[value] then
        nodes[value].uses = nodes[value].uses + 1
        return nodes[value]
    elseif depth > 128 then
        error('Too high nest level', 0)
    end
    local is_tuple = core.tuple_names(value) ~= nil
    local members = is_tuple and value:totable() or kernel.serialized(value)
    if type(members) ~= 'table' then
        return core.tuple_names(members) and node_of(members, nodes, depth + 1)
            or {scalar = members}
    end
    local hint = rawget(debug.getmetatable(members) or {}, '__serialize')
    hint = raw_type(hint) == 'string' and hint or nil
    local length = length_of(members, hint)
    local node = {
        keys = not length and {}, values = {}, uses = 1, is_tuple = is_tuple,
        is_flow = is_tuple or hint == 'seq' or hint == 'map' or hint == 'array',
    }
    nodes[value] = not is_tuple and node or nil
    for at = 1, length or 0 do
        node.values[at] = node_of(members[at], nodes, depth + 1)
    end
    for key, member in pairs(length and {} or members) do
        table.insert(node.keys, node_of(key, nodes, depth + 1))
        table.insert(node.values, node_of(member, nodes, depth + 1))
    end
    return node
end

local function encode(value, settings)
    local out, anchors = {'---'}, 0

    -- Returns what goes before the node, and whether that is all of it.
    local function mark(node)
        if node.anchor then
            return '*' .. node.anchor, true
        elseif (node.uses or 1) > 1 then
            node.anchor, anchors = anchors, anchors + 1
            return '&' .. node.anchor .. ' '
        end
        return ''
    end

    local function flow(node, quoted, inside)
        if not node.values then
            return scalar_text(node.scalar, settings, quoted, inside)
        end
        local head, is_all = mark(node)
        if is_all then
            return head
        end
        local items = {}
        quoted = quoted or node.is_tuple
        for at, member in ipairs(node.values) do
            items[at] = (node.keys and flow(node.keys[at], quoted, true) .. ': ' or '')
                .. flow(member, quoted, true)
        end
        return head .. (node.keys and '{%s}' or '[%s]'):format(table.concat(items, ', '))
    end

    -- After '---', '-' or 'key:'. Only after a dash does the first member share the line.
    local function block(node, indent, after_dash)
        if not node.values or node.is_flow or node.anchor or #node.values == 0 then
            local text = flow(node)
            out[#out + 1] = text ~= '' and ' ' .. text or nil
            return
        end
        local head = mark(node)
        out[#out + 1] = head ~= '' and ' ' .. head:sub(1, -2) or nil
        for at, member in ipairs(node.values) do
            out[#out + 1] = (at == 1 and after_dash and head == '' and ' ' or '\n' .. indent)
                .. (node.keys and flow(node.keys[at], node.keys[at].scalar == '') .. ':' or '-')
            block(member, node.keys and not member.keys and indent or indent .. '  ', not node.keys)
        end
    end

    block(node_of(value, {}, 0), '')
    return table.concat(out) .. '\n...\n'
end
realm.encode_yaml = encode

realm.modules.yaml = realm.new_serializer(function(yaml, settings)
    function yaml.encode(value) return encode(value, settings) end
    yaml.decode = decode
end)
