-- Combine the site's settings with the job's own options. Ask settings/file first, which is faster.

local import = ...
local document, file = import("settings/document"), import("settings/file")

local STRICTNESS = {off = 1, warn = 2, fail = 3}
-- An instance of Flux keeps all that it was granted, and the site's defaults bind the jobs within it.
local NOT_FOR_INSTANCES = {["gpu-affinity"] = true, nic = true, openmp = true, ["threads-per-core"] = true}
-- Flux gives a bare `-o topo.KEY` the value 1.
local FLAGS = {[1] = true, [0] = false, on = true, off = false, yes = true, no = false}

local function say(text)
    if import("job/shell").info().rank == 0 then
        shell.log("topo: " .. text)
    end
end

local parsed

local function site()
    if not parsed then
        local reason
        parsed, reason = document.read(file.path, file.text, file.KEYS)
        if not parsed then
            parsed = {shell = {}, queue_policies = {}}
            say(("%s: %s; the default settings hold"):format(file.path, reason))
        end
    end
    return parsed
end

-- Returns the value of `-o topo.KEY`, or nil if it is absent or wrong.
local function job_value(key)
    local choices, given = file.KEYS[key], file.option(key)
    if choices[1] == false and FLAGS[given] ~= nil then
        return FLAGS[given]
    end
    local value = document.one_of(choices, given)
    if value == nil and given ~= nil then
        say(("-o topo.%s is ignored: it takes %s"):format(key, document.describe(choices)))
    end
    return value
end

local settings = {}

function settings.choice(key)
    local wanted = job_value(key)
    if wanted ~= nil and key ~= "verify" then
        return wanted
    elseif NOT_FOR_INSTANCES[key] and import("job/request").is_instance then
        return file.KEYS[key][1]
    end
    local own = site().shell[key] or file.KEYS[key][1]
    if wanted and STRICTNESS[wanted] < STRICTNESS[own] and not site().shell["user-override"] then
        say(("-o topo.verify=%s is ignored: this site does not allow it"):format(wanted))
        return own
    end
    return wanted or own
end

-- Returns the job's placement policy. An allocation has its own job's in a broker attribute.
function settings.policy()
    local request = import("job/request")
    local named = request.policy or site().queue_policies[request.queue]
    local broker = not named and import("system").broker()
    local inherited = broker and broker:rpc("attr.get", {name = "test.topo.policy"}, 0)
    return tostring(named or inherited and inherited.value or site().policy):lower()
end

return settings
