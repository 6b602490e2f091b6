-- With gpu-affinity=off the masks are the user's, unless a plugin such as mpibind writes them.
-- That one picks GPUs by the job's cores, whatever was granted.

local import = ...
local environment, VARIABLES = import("environment"), import("masks").VARIABLES

-- The units that the current task's masks name.
local function named_units(found)
    local named = {}
    local composite = task.getenv("ZE_FLAT_DEVICE_HIERARCHY") == "COMPOSITE"
    for _, unit in ipairs(found) do
        for token in (task.getenv(VARIABLES[unit.vendor]) or ""):gmatch("[^, ]+") do
            local name = tostring(composite and unit.composite or unit.mask)
            if token == name or token == name:match("^(%d+)%.") or tonumber(token) == (unit.index or false)
                or token == unit.uuid then
                named[#named + 1] = unit
                break
            end
        end
    end
    return named
end

local function is_mpibind_active()
    local maps = import("system").read("/proc/self/maps") or ""
    return maps:find("/mpibind[^/\n]*%.so") and not tostring(shell.options.mpibind):find("off")
end

-- Makes the check to run as each task is set up. That takes the masks of the job's grant.
return function(job, view, found)
    local mpibind, granted, told = is_mpibind_active(), {}, false
    for _, gpu in ipairs(view.gpus) do
        granted[gpu.name] = true
    end
    return function(masks)
        local rewritten, is_masked = mpibind, false
        for _, name in ipairs(environment.MASKS) do
            rewritten = rewritten or task.getenv(name) ~= shell.getenv(name)
            is_masked = is_masked or task.getenv(name)
        end
        -- mpibind sets no mask when it finds no GPU beside the task's cores, which would show all.
        if rewritten and (#job.gpus == 0 or not is_masked) then
            environment.apply(task, environment.MASKS, masks)
        elseif rewritten and import("settings").verify() ~= "off" then
            for _, unit in ipairs(named_units(found)) do
                if not granted[unit.name] and not told then
                    told = true
                    import("trouble").refuse(
                        ("task %d: expected GPUs among %s, found that another plugin gave it %s"):format(
                            task.info.rank, job.addresses or "none", unit.name),
                        "with mpibind, ask for whole nodes or add -o mpibind=off")
                end
            end
        end
    end
end
