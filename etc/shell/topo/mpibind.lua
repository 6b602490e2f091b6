-- With gpu-affinity=off the masks are the user's, unless a plugin such as mpibind writes them.
-- That one picks GPUs by the job's cores, whatever was granted.

local import = ...
local environment, MASKS = import("environment"), import("masks").names()

local function is_named(unit, entry)
    return entry == tostring(unit.mask) or tonumber(entry) == (unit.index or false) or entry == unit.uuid
end

-- The units that the current task's masks name.
local function named_units(found)
    local named = {}
    for _, unit in ipairs(found) do
        local vendor = import("vendors/" .. unit.vendor)
        for entry in (task.getenv(vendor.masks[1]) or ""):gmatch("[^, ]+") do
            if (vendor.is_named or is_named)(unit, entry) then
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
        for _, name in ipairs(MASKS) do
            rewritten = rewritten or task.getenv(name) ~= shell.getenv(name)
            is_masked = is_masked or task.getenv(name)
        end
        -- mpibind sets no mask when it finds no GPU beside the task's cores, which would show all.
        if rewritten and (#job.gpus == 0 or not is_masked) then
            environment.apply(task, MASKS, masks)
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
