-- The site's settings, and how far the job's own options may change them.
-- A healthy job needs none of them, so the file is parsed only when one is asked for.

local import = ...
local request, system = import("request"), import("system")

local STRICTNESS = {off = 1, warn = 2, fail = 3}

local function say(text)
    if import("job").current().shell_rank == 0 then
        shell.log("topo: " .. text)
    end
end

-- The path, and the text unless it cannot be read.
local function site_file()
    -- The shell's own environment, which in a system instance no user can set.
    local named = os.getenv("FLUX_TOPO_CONFIG")
    if named and named ~= "" then
        return named, system.read(named)
    end
    local path = shell.rcpath .. "/../topo.toml"
    local text = system.read(path)
    if text then
        return path, text
    end
    return "/etc/flux/topo.toml", system.read("/etc/flux/topo.toml") or ""
end

local path, text = site_file()
local values

local function site(key)
    if not values then
        local reason = "it cannot be read"
        if text then
            values, reason = import("toml").parse(text)
        end
        if not values then
            values = {}
            say(("%s: %s; the default settings hold"):format(path, reason))
        end
    end
    return values[import("toml").fold(key)]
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

local uncommented

-- Whether the file may hold this word as a value. If not, it need not be parsed.
local function mentions(word)
    uncommented = uncommented or ("\n" .. (text or "")):gsub("%z", ""):gsub("[\r\n]#[^\r\n]*", ""):lower()
    return uncommented:find(word, 1, true)
end

-- A function that gives the job's choice for `key`, else the site's, else the first of `choices`.
local function option(key, choices)
    local chosen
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
    return function()
        chosen = chosen or valid(request[key], "-o topo." .. key)
        for i = 2, #choices do
            if not chosen and mentions(choices[i]) then
                chosen = valid(site("shell." .. key), path .. ": shell." .. key) or choices[1]
            end
        end
        chosen = chosen or choices[1]
        return chosen
    end
end

local settings = {
    masks = option("masks", {"all", "hip"}),
    gpu_names = option("gpu-names", {"auto", "index", "uuid"}),
}
local mode

-- "fail", "warn" or "off".
function settings.verify()
    mode = mode or chosen_mode()
    return mode
end

function settings.is_off()
    return (request.verify ~= nil or mentions("off")) and settings.verify() == "off"
end

function settings.policy()
    local named = request.policy or request.queue and site("queues." .. request.queue .. ".policy")
    return lower(named or site("placement.policy"))
end

return settings
