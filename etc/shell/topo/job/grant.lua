-- Translate this shell's cores and GPUs from the ids of R to those of the node's label.

local import = ...
local idset, label = import("idset"), import("job/label")

local function checksum(text)
    local sum = 0
    for i = 1, #text do
        sum = (sum * 257 + text:byte(i)) % 2147483647
    end
    return ("%d"):format(sum)
end

local function build(job)
    local class, damage = label.parse(job.label)
    if not class then
        return nil, damage
    end
    local sum = checksum(job.label)
    local usable, inherited = true, nil
    if os.getenv("FLUX_JOB_ID") then -- The broker runs within a job.
        usable, inherited = import("job/child_instance").numbering(job, class, sum)
    end
    if not usable then
        return nil, "this instance has its parent's topology, and other ids: run flux topo reload"
    end
    local view = {class = class, checksum = sum, inherited = inherited ~= nil}
    view.cores, view.core_ids, view.gpus, view.gpu_ids, view.unknown_ids = {}, {}, {}, {}, {}
    for i, id in ipairs(idset.parse(job.granted_cores)) do
        view.cores[i] = inherited and inherited.cores[id] or id
        view.core_ids[view.cores[i]] = id
    end
    local function translated(id)
        return not inherited and id or inherited.gpus[id]
    end
    -- Returns the GPU that has this id in the instance's R.
    function view.gpu(id)
        return class.gpu_by_id[translated(id)]
    end
    local mode, jobspec = import("settings/file").gpu_affinity(), import("job/shell").info().jobspec
    if job.gpus[1] and mode ~= "off" and not mode:find("^map:") and jobspec.tasks[1].count.total then
        job.gpus = import("job/unused_slot")(job, view)
    end
    view.label_ids = {}
    for _, id in ipairs(job.gpus) do
        local gpu = view.gpu(id)
        if gpu then
            table.insert(view.gpus, gpu)
            table.insert(view.label_ids, translated(id))
            view.gpu_ids[gpu] = view.gpu_ids[gpu] or {}
            table.insert(view.gpu_ids[gpu], id)
        else
            table.insert(view.unknown_ids, id)
        end
    end
    return view
end

local grant = {}
local built, reason

-- Returns the view of the grant, or nil and the reason. A view has:
--   class, and whether it is `inherited` from the parent instance;
--   cores, and core_ids, which leads from each back to its id in R;
--   gpus, with a shared one once for each share, and gpu_ids, from each to the job's ids for it;
--   unknown_ids, the job's GPU ids that the class lacks.
function grant.of(job)
    if not built and not reason then
        built, reason = build(job)
    end
    return built, reason
end

-- Returns whether all of the job's cores and GPUs on this node are in one domain.
function grant.in_one_domain(view)
    local home = view.gpus[1].domain
    for _, gpu in ipairs(view.gpus) do
        home = gpu.domain == home and home
    end
    for _, core in ipairs(view.cores) do
        home = view.class.domain_of[core] == home and home
    end
    return home
end

-- Returns the text of FLUX_TOPO_GRANT. If the job is an instance, its own shells read it.
function grant.encode(view)
    local fields = {
        shell.getenv("FLUX_JOB_ID"), view.checksum, idset.encode(view.cores), idset.encode(view.label_ids),
    }
    return table.concat(fields, "/")
end

return grant
