-- The site's settings, and how far the job's own options may change them.
-- A healthy job needs none of them, so the file is parsed only when one is asked for.

local import = ...
local request, sitefile = import("job/request"), import("settings/file")

local VERSION = 1
local STRICTNESS = {off = 1, warn = 2, fail = 3}

local function say(text)
    if import("job/shell").current().shell_rank == 0 then
        shell.log("topo: " .. text)
    end
end

local path, text = sitefile.path, sitefile.text
local values

local function site(key)
    if not values then
        local reason = "it cannot be read"
        if text then
            values, reason = import("settings/toml").parse(text)
        end
        if values and values.version ~= nil and values.version ~= VERSION then
            values, reason = nil, "this flux-topo reads only version = " .. VERSION
        end
        if not values then
            values = {}
            say(("%s: %s; the default settings hold"):format(path, reason))
        end
    end
    return values[import("settings/toml").fold(key)]
end

local function lower(value)
    return type(value) == "string" and value:lower() or nil
end

local function chosen_mode()
    local mode, wanted = lower(site("shell.verify")), lower(request.verify)
    if not STRICTNESS[mode] then
        if site("shell.verify") ~= nil then
            say(path .. ": shell.verify is none of fail, warn and off; fail holds")
        end
        mode = "fail"
    end
    if request.verify == nil then
        return mode
    elseif not STRICTNESS[wanted] then
        say("-o topo.verify is ignored: it takes fail, warn or off")
    elseif STRICTNESS[wanted] >= STRICTNESS[mode] or site("shell.user-override") == true then
        return wanted
    else
        say(("-o topo.verify=%s is ignored: this site does not allow it"):format(wanted))
    end
    return mode
end

local settings = {}
local mode

-- "fail", "warn" or "off".
function settings.verify()
    mode = mode or chosen_mode()
    return mode
end

-- The job's value for `key` of [shell], else the site's, if it is one of `choices`.
function settings.one_of(key, choices)
    local function valid(value, name)
        for _, choice in ipairs(choices) do
            if lower(value) == choice then
                return choice
            end
        end
        if value ~= nil then
            say(("%s is ignored: it takes %s"):format(name, table.concat(choices, ", ")))
        end
    end
    return valid(request[key], "-o topo." .. key) or valid(site("shell." .. key), path .. ": shell." .. key)
end

function settings.is_off()
    return (request.verify ~= nil or sitefile.mentions("off")) and settings.verify() == "off"
end

-- An allocation has the policy of its own job in a broker attribute.
function settings.policy()
    local named = request.policy or request.queue and site("queues." .. request.queue .. ".policy")
    local broker = not named and import("system").broker()
    local inherited = broker and broker:rpc("attr.get", {name = "test.topo.policy"}, 0)
    return lower(named or inherited and inherited.value or site("placement.policy"))
end

return settings
