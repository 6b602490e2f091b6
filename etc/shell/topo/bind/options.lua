-- Turn the user's affinity options into each task's cores and GPUs.

local import = ...
local affinity, idset, jobs = import("bind/cpu_affinity"), import("idset"), import("job/shell")
local label, request = import("job/label"), import("job/request")

local layout = {}
local planned

-- A job that holds a whole node deals out its GPUs, and not their shares.
local function to_deal(view)
    if not request.exclusive then
        return view.gpus
    end
    local gpus = {}
    for _, gpu in ipairs(view.class.gpus) do
        gpus[#gpus + 1] = view.gpu_ids[gpu] and gpu or nil
    end
    return gpus
end

local function deal(job, view)
    -- A slot is no task under --cores or --tasks-per-node, and every core asked for is to be used.
    local wanted = shell.options["per-resource"] and not request.exclusive and #view.cores or request.cores
    return import("bind/pairing").deal(view.class, view.cores, to_deal(view), job.ntasks, wanted)
end

-- For gpu-affinity=per-task. Flux binds in its shell.init, before ours, so this runs at load time.
function layout.choose_cores()
    local mode = affinity.mode()
    if mode ~= "" and mode ~= "per-task" then
        return
    elseif not affinity.layout_is_final() then
        if jobs.topology_property() and (request.gpus or request.exclusive) then
            affinity.set("per-task")
        end
        return
    end
    local job = jobs.current()
    local view = job.label and import("job/grant").of(job)
    if not view or not view.gpus[1] or view.cores[#view.cores] >= view.class.ncores then
        return
    end
    local tasks, sets, differs = deal(job, view), {}, false
    local stock = affinity.per_task(view.cores, job.ntasks)
    for t, task in ipairs(tasks) do
        local cpus = {}
        for _, core in ipairs(task.cores) do
            for _, cpu in ipairs(label.cpus(view.class, core)) do
                cpus[#cpus + 1] = cpu
            end
        end
        table.sort(cpus)
        sets[t] = idset.encode(cpus)
        differs = differs or idset.encode(task.cores) ~= idset.encode(stock[t])
    end
    -- A map rests on the label's CPU numbers, so do without one where Flux would deal alike.
    affinity.set(differs and "map:" .. table.concat(sets, ";") or "per-task")
    planned = tasks
end

-- The cores that Flux binds each task to; nil if it binds them all alike, or not at all.
local function bound_cores(job, view)
    local mode = affinity.mode()
    if mode == "per-task" then
        return affinity.per_task(view.cores, job.ntasks)
    end
    return mode:find("^map:") and import("bind/user_maps").cores(mode, job.ntasks, view.class) or nil
end

-- A list of {cores, gpus}, by task.
function layout.tasks(job, view, mode)
    if mode == "per-task" and planned then
        return planned
    end
    local cores = bound_cores(job, view)
    if mode == "per-task" and view.gpus[1] then
        return cores and import("bind/nearest_gpus")(view.class, cores, to_deal(view)) or deal(job, view)
    end
    local tasks = {}
    for t = 1, job.ntasks do
        tasks[t] = {cores = cores and cores[t] or view.cores, gpus = view.gpus}
    end
    if type(mode) == "string" and mode:find("^map:") then
        import("bind/user_maps").give_gpus(mode, tasks, view)
    end
    return tasks
end

return layout
