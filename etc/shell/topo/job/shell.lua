-- This shell's share of the job, as Flux describes it.

local import = ...

local job = {}
local info, current

-- Flux converts the whole jobspec and R each time that shell.info is read.
function job.info()
    info = info or assert(shell.info)
    return info
end

-- The text of the class label of a broker rank; of any rank of the job if `rank` is nil.
function job.label(rank)
    for name, ranks in pairs(job.info().R.execution.properties or {}) do
        if name:find("^topo%d+/")
            and (not rank or ranks == tostring(rank) or import("idset").has(ranks, rank)) then
            return name
        end
    end
end

-- Before shell.init, ask affinity.layout_is_final first.
function job.current()
    if not current then
        local rank = assert(shell.rankinfo)
        local root = (os.getenv("FLUX_TOPO_SYSROOT") or ""):gsub("{host}", function() return rank.name end)
        current = {
            host = rank.name,
            rank = rank.broker_rank,
            shell_rank = rank.id,
            root = root,
            ntasks = rank.ntasks,
            taskids = rank.taskids,
            granted_cores = rank.resources.cores,
            gpus = (rank.resources.gpus or "") ~= "" and import("idset").parse(rank.resources.gpus) or {},
            label = job.label(rank.broker_rank),
        }
    end
    return current
end

return job
