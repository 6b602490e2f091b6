-- Find a node's label when the instance has not published the class table that the job's R names.

local import = ...
local jobs, system = import("job/shell"), import("system")

local function attribute(broker, name, ...)
    local answer = broker and broker:rpc("attr.get", {name = name}, ...)
    return answer and answer.value
end

-- After a `flux resource reload` by hand, R still has the table. This costs more on a large cluster.
local function from_instance_r(broker, tag, rank)
    local status = broker and broker:rpc("resource.status", {}, 0)
    local found = status and status.R.topo
    for label, ranks in pairs(found and found.tag == tag and found.classes or {}) do
        if import("idset").has(ranks, rank) then
            return label
        end
    end
end

-- A child instance that was not seeded has its parent's tag. The parent's broker on this node
-- has the rank under which the table lists the node.
local function from_parent(broker, tag)
    local uri = attribute(broker, "jobid") and attribute(broker, "parent-uri")
    local parent = uri and system.native("flux").new(uri)
    local rank = tonumber(attribute(parent, "rank") or "")
    return rank and (jobs.published_label(parent, tag, rank, {})
        or from_instance_r(parent, tag, rank) or from_parent(parent, tag))
end

-- The label of the node of `job`. Without one, a job with GPUs is warned or ended.
return function(job, tag)
    local broker = system.broker()
    local label = from_instance_r(broker, tag, job.rank) or from_parent(broker, tag)
    if label or not job.gpus[1] then
        return label
    elseif attribute(broker, "test.topo." .. tag, 0) then
        -- It was published just now, or it lacks this node, where no job then has a label.
        return jobs.published_label(broker, tag, job.rank, {})
    end
    local problem = "the instance lacks the class table " .. tag .. "; its admin should run flux topo reload"
    -- Stock Flux could take the job's ids to mean GPUs that a table gave to other jobs.
    if attribute(broker, "test.topo.has-class-table", 0) and not import("job/request").exclusive then
        shell.die(("topo: %s: cannot tell which GPUs this job has: %s"):format(job.host, problem))
    end
    shell.log(("topo: %s: the GPUs are unchecked: %s"):format(job.host, problem))
end
