-- Enough of TOML for the settings file: its strings, booleans and numbers, by their dotted keys.
-- flux-topo doctor checks the file in full. Flux gives Lua no TOML parser, and starting a program
-- that has one would delay the job.

local MAX_DEPTH = 16

local toml = {}

-- A table from keys such as "shell.user-override" to values, or nil and the reason.
function toml.parse(source)
    -- Every key and value that we look at is ASCII, so this much decodes UTF-16 and UTF-32 too.
    local text = source:gsub("%z", ""):gsub("^[\239\187\191\254\255]+", ""):gsub("\r\n?", "\n") .. "\n"
    local at, values = 1, {}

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

    local function quoted()
        if take("^'''") then
            return assert(take("^\n?(.-)''''?'?"))
        end
        local quote = take('^(""")\n?') or take('^(")')
        if not quote then
            return take("^'([^'\n]*)'")
        end
        local start = at
        while true do
            take(quote == '"' and '^[^"\\\n]+' or '^[^"\\]+')
            local last = at - 1
            if take(quote == '"' and '^"' or '^""""?"?') then
                return text:sub(start, last)
            end
            assert(take("^\\.") or take('^"'))
        end
    end

    local function key(prefix)
        repeat
            take("^[ \t]+")
            local part = assert(take("^([A-Za-z0-9_-]+)") or quoted())
            prefix = (prefix and prefix .. "." or "") .. toml.fold(part)
            values[prefix] = values[prefix] or {} -- Stands for a table, a list or a date.
            take("^[ \t]+")
        until not take("^%.")
        return prefix
    end

    local value

    local function pair(prefix, depth)
        local name = key(prefix)
        assert(take("^=[ \t]*"))
        value(name, depth)
    end

    function value(name, depth)
        assert(depth < MAX_DEPTH)
        local closer = take("^%[") and "^%]" or take("^{") and "^}"
        if not closer then
            local scalar = quoted()
            if not scalar then
                local word = assert(take("^([A-Za-z0-9+-][^,%]}#\n]*)"))
                scalar = word:find("^true%s*$") ~= nil
                    or not word:find("^false%s*$") and (tonumber(word) or {})
            end
            values[name] = scalar
            return
        end
        skip_lines()
        while not take(closer) do
            if closer == "^}" then
                pair(name, depth + 1)
            else
                value(name .. "[]", depth + 1)
            end
            skip_lines()
            assert(take("^,") or text:find(closer, at))
            skip_lines()
        end
    end

    local ok = pcall(function()
        local section
        skip_lines()
        while at <= #text do
            if take("^%[%[?") then
                section = key()
                assert(take("^%]%]?"))
            else
                pair(section, 0)
            end
            assert(take("^[ \t]*\n") or take("^[ \t]*#[^\n]*"))
            skip_lines()
        end
    end)
    if ok then
        return values
    end
    return nil, ("not valid TOML at line %d"):format(select(2, text:sub(1, at - 1):gsub("\n", "")) + 1)
end

-- The settings take keys in any letter case, and "_" for "-".
function toml.fold(key)
    return (key:lower():gsub("_", "-"))
end

return toml
