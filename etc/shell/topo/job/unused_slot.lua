-- With an -n that -N does not divide, a node has a slot more than it has tasks. Flux then keeps the
-- lowest cores and, on their own, the lowest GPUs, which need not lie together.

local import = ...
local idset = import("idset")

local spare = {}

local function granted_gpus(job)
    for _, entry in ipairs(import("job/shell").info().R.execution.R_lite) do
        if idset.has(entry.rank, job.rank) then
            return idset.parse(entry.children.gpu or "")
        end
    end
end

-- As many of the granted GPU ids as Flux kept, dealt to the domains in proportion to the kept cores.
function spare.gpus_beside_cores(job, view)
    local left, cores, taken, kept = granted_gpus(job) or {}, {}, {}, {}
    if #left <= #job.gpus then
        return job.gpus
    end
    for _, core in ipairs(view.cores) do
        local domain = view.class.domain_of[core] or 0
        cores[domain] = (cores[domain] or 0) + 1
    end
    for i = 1, #job.gpus do
        local best, most
        for j, id in ipairs(left) do
            local gpu = view.gpu(id)
            if not gpu then -- The check must see what Flux would have given.
                return job.gpus
            end
            local claim = (cores[gpu.domain] or 0) / ((taken[gpu.domain] or 0) + 1)
            if not best or claim > most then
                best, most = j, claim
            end
        end
        kept[i] = table.remove(left, best)
        local domain = view.gpu(kept[i]).domain
        taken[domain] = (taken[domain] or 0) + 1
    end
    table.sort(kept)
    return kept
end

return spare
