-- Give each task the masks of its GPUs, and tell it where it runs.

local import = ...
local environment, idset = import("bind/environment"), import("idset")

local binding = {}

local function joined(items, field)
    local list, seen = {}, {}
    for _, item in ipairs(items) do
        list[#list + 1], seen[item] = not seen[item] and item[field] or nil, true
    end
    return list[1] and table.concat(list, ",")
end

function binding.addresses(gpus)
    return joined(gpus, "name")
end

local function describe(view, task, number)
    local ids, numa, seen = {}, {}, {}
    for _, core in ipairs(task.cores) do
        ids[#ids + 1] = view.core_ids[core] or not view.inherited and core or nil
        local domain = view.class.domains[view.class.domain_of[core]]
        for _, node in ipairs(domain and domain.numa or {}) do
            numa[#numa + 1], seen[node] = not seen[node] and node or nil, true
        end
    end
    table.sort(numa)
    task.nics = import("bind/nics")(view.class, task, number)
    return {
        FLUX_TOPO_CORES = idset.encode(ids),
        FLUX_TOPO_NUMA = numa[1] and idset.encode(numa),
        FLUX_TOPO_PCI = binding.addresses(task.gpus),
        FLUX_TOPO_NIC = joined(task.nics, "name"),
    }
end

-- `found` has the node's units, unless no task is to get a GPU.
function binding.bind(job, view, found)
    local mode, request = shell.options["gpu-affinity"], shell.options.topo and import("job/request") or {}
    local masks = import("bind/masks")
    local mask_names, units = masks.names(), found or view.class.gpus
    local granted, grant_warning = masks.of(units, view.gpus)
    -- First the whole grant, which holds should anything below fail.
    if mode ~= "off" then
        environment.apply(shell, mask_names, granted)
    end
    shell.setenv(environment.GRANT, import("job/grant").grant(view))

    local tasks = {}
    if (mode or "off") ~= "off" or (shell.options["cpu-affinity"] or "off") ~= "off" then
        tasks = import("bind/options").tasks(job, view, mode)
    else
        for t = 1, job.ntasks do
            tasks[t] = tasks[1] or {cores = view.cores, gpus = view.gpus}
        end
    end
    local warning
    for t, its in ipairs(tasks) do
        if not its.facts then
            its.facts, its.masks, its.warning = describe(view, its, t), granted, grant_warning
            if its.gpus ~= view.gpus then
                its.masks, its.warning = masks.of(units, its.gpus)
            end
            warning = warning or its.warning
            its.network = request.nic and import("bind/nic_variables")(job.root, its.nics) or {}
        end
    end
    if warning and mode ~= "off" then
        import("check/warnings").warn_of_masks(warning)
    end
    if request.report then
        import("bind/report").print(job, view, tasks)
    end

    local watch = mode == "off" and import("bind/other_plugins")(job, view, found)
    local topo = package.loaded["flux-topo"]
    function topo.start_task()
        local its = tasks[task.info.localid + 1]
        if watch then
            watch(its.masks)
        else
            environment.apply(task, mask_names, its.masks)
        end
        environment.apply(task, environment.FACTS, its.facts)
        environment.apply(task, {}, its.network)
    end
    source_if_exists(topo.folder .. "/bind/after_plugins.lua")
end

return binding
