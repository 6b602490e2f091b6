-- Find out whose numbers the label of a child instance has.
--
-- A child instance that was not seeded keeps its parent's label, while Flux renumbers its cores,
-- and in some releases its GPUs. So each job is told what it was granted, and if it is an
-- instance, its shells can translate.

local import = ...
local environment, idset = import("bind/environment"), import("idset")

local function is_whole_class(class, cores, gpus)
    local ids = 0
    for _ in pairs(class.gpu_by_id) do
        ids = ids + 1
    end
    for _, id in ipairs(gpus) do
        if not class.gpu_by_id[id] then
            return false
        end
    end
    return #cores == class.ncores and #gpus == ids
end

local function ask(topic, request, ...)
    local broker = import("system").broker()
    return broker and broker:rpc(topic, request, ...)
end

local function parents_grant(rank)
    local env = {[environment.GRANT] = os.getenv(environment.GRANT), FLUX_JOB_ID = os.getenv("FLUX_JOB_ID")}
    if rank ~= 0 then -- Every shell has the environment of rank 0's broker.
        local answer = ask("broker.getenv", {names = {environment.GRANT, "FLUX_JOB_ID"}})
        env = answer and answer.env or {}
    end
    local id, sum, cores, gpus = (env[environment.GRANT] or ""):match("^(.*)/(%d+)/([%d,-]*)/([%d,-]*)$")
    -- An instance without this plugin passes on the grant of some other job.
    if id and id == env.FLUX_JOB_ID then
        return {checksum = sum, cores = idset.parse(cores), gpus = idset.parse(gpus)}
    end
end

local function ids_in_instance(rank)
    local status = ask("resource.status", {}, 0)
    for _, entry in ipairs(status and status.R.execution.R_lite or {}) do
        if idset.has(entry.rank, rank) then
            return idset.parse(entry.children.core or ""), idset.parse(entry.children.gpu or "")
        end
    end
end

local function paired(from, to)
    local map = {}
    for i, id in ipairs(from) do
        map[id] = to[i]
    end
    return map
end

local child = {}

-- Returns whether the label can be used. For a parent's label, also maps our ids to the label's.
function child.numbering(job, class, sum)
    local grant = parents_grant(job.rank)
    if grant then
        local from_zero = (grant.gpus[#grant.gpus] or -1) == #grant.gpus - 1
        if grant.checksum ~= sum or from_zero and is_whole_class(class, grant.cores, grant.gpus) then
            return true
        end
    end
    -- The one step whose cost grows with the instance. A seeded child with a grant skips it.
    local cores, gpus = ids_in_instance(job.rank)
    if cores and is_whole_class(class, cores, gpus) then
        return true
    elseif cores and grant and #cores == #grant.cores and #gpus == #grant.gpus then
        return true, {cores = paired(cores, grant.cores), gpus = paired(gpus, grant.gpus)}
    end
    return false
end

return child
