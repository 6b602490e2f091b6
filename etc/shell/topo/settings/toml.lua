-- Parse the TOML of the settings file. Flux gives Lua no TOML parser, and starting a program that
-- has one would delay the job.

local MAX_DEPTH = 16
local ESCAPES = {b = "\b", t = "\t", n = "\n", f = "\f", r = "\r", ['"'] = '"', ["\\"] = "\\"}
local BASES = {x = 16, o = 8, b = 2}

local toml = {}

-- Returns the value of an unquoted word. Raises an error if it has none.
local function bare_value(word)
    if word == "true" or word == "false" then
        return word == "true"
    elseif word:find("^%d%d%d%d%-%d%d%-%d%d") or word:find("^%d%d:%d%d:%d%d") then
        return {"a date"}
    elseif word:find("^[+-]?inf$") or word:find("^[+-]?nan$") then
        return {math.huge}
    end
    local base, digits = word:match("^0([xob])(%x[%x_]*)$")
    if base then
        assert(not (digits .. "_"):find("__"))
        return assert(tonumber((digits:gsub("_", "")), BASES[base]))
    end
    word = word:gsub("(%d)_%f[%d]", "%1")
    local whole, rest = word:match("^[+-]?(%d+)(.*)")
    assert(not whole:find("^0.") and rest:gsub("^%.%d+", ""):gsub("^[eE][+-]?%d+$", "") == "")
    -- tonumber would want a comma for the point in some locales.
    return rest == "" and tonumber(word) or {tonumber((word:gsub("%.0+$", ""))) or "a fraction"}
end

-- Returns the document as nested tables, or nil and the reason. A value that is no string, boolean,
-- integer or table is a list of one item, such as {1.5} or {"a list"}.
function toml.parse(source)
    local text, at, document = source:gsub("\r\n?", "\n") .. "\n", 1, {}
    -- How each table was made, which decides how it may be added to. Inline tables are absent.
    local made_by = {}

    local function take(pattern)
        local _, last, capture = text:find(pattern, at)
        if last then
            at = last + 1
            return capture or true
        end
    end

    local function skip_lines()
        repeat
            take("^[ \t\n]+")
        until not take("^#[^\n]*")
    end

    local function escape(is_multiline)
        local hex = take("^\\u(%x%x%x%x)") or take("^\\U(%x%x%x%x%x%x%x%x)")
        if hex then -- Every key and value that the shell looks for is ASCII.
            return tonumber(hex, 16) < 128 and string.char(tonumber(hex, 16)) or "?" .. hex
        end
        return is_multiline and take("^\\[ \t]*\n%s*") and "" or assert(ESCAPES[take("^\\(.)")])
    end

    local function quoted(may_be_multiline)
        if may_be_multiline and take("^'''\n?") then
            return assert(take("^(.-)'''")) .. take("^('?'?)")
        end
        local is_multiline, parts = may_be_multiline and take('^"""\n?'), {}
        if not is_multiline and not take('^"') then
            return take("^'([^'\n]*)'")
        end
        while not take(is_multiline and '^"""' or '^"') do
            parts[#parts + 1] = take(is_multiline and '^([^\\][^"\\]*)' or '^([^"\\\n]+)')
                or escape(is_multiline)
        end
        return table.concat(parts) .. (is_multiline and take('^("?"?)') or "")
    end

    -- Reads a dotted key. Returns the table that its last part belongs in, and that part.
    local function key(parent, maker)
        take("^[ \t]+")
        local name = assert(take("^([A-Za-z0-9_-]+)") or quoted())
        take("^[ \t]+")
        if not take("^%.") then
            return parent, name
        elseif parent[name] == nil then
            parent[name] = {}
            made_by[parent[name]] = maker
        end
        local child = parent[name]
        assert(made_by[child] and (maker == "path" or made_by[child] ~= "header"))
        made_by[child] = maker == "key" and maker or made_by[child]
        return key(child, maker)
    end

    local value

    local function pair(section, depth)
        local parent, name = key(section, "key")
        assert(parent[name] == nil and take("^=[ \t]*"))
        parent[name] = value(depth)
    end

    function value(depth)
        assert(depth < MAX_DEPTH)
        if take("^%[") then
            repeat
                skip_lines()
                if not text:find("^%]", at) then
                    value(depth + 1)
                    skip_lines()
                end
            until not take("^,")
            return assert(take("^%]")) and {"a list"}
        elseif take("^{[ \t]*") then
            local inline = {}
            while not take("^[ \t]*}") do
                assert(next(inline) == nil or take("^[ \t]*,"))
                pair(inline, depth + 1)
            end
            return inline
        end
        return quoted(true) or bare_value(take("^([^,%]}#\n]*[^,%]}#%s])"))
    end

    local function header()
        local is_list = take("^%[")
        local parent, name = key(document, "path")
        assert(take(is_list and "^%]%]" or "^%]"))
        assert(parent[name] == nil or made_by[parent[name]] == (is_list and "header" or "path"))
        parent[name] = is_list and {"a list"} or parent[name] or {}
        made_by[parent[name]] = "header"
        return parent[name]
    end

    local ok = pcall(function()
        at = text:find("[%z\1-\8\11-\31\127]") or 1
        assert(not take("^[%z\1-\8\11-\31\127]"))
        local section = document
        skip_lines()
        while at <= #text do
            if take("^%[") then
                section = header()
            else
                pair(section, 0)
            end
            assert(take("^[ \t]*\n") or take("^[ \t]*#[^\n]*"))
            skip_lines()
        end
    end)
    if ok then
        return document
    end
    return nil, ("not valid TOML at line %d"):format(select(2, text:sub(1, at - 1):gsub("\n", "")) + 1)
end

return toml
