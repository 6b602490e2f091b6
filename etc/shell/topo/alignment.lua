-- Tell a job that one of its GPUs has none of its cores in its domain.

local import = ...
local idset = import("idset")

-- One line will do for all the nodes of a class.
local function is_told_by_earlier_node(job, class)
    local execution = import("job").info().R.execution
    for _, entry in ipairs(execution.R_lite) do
        local first = tonumber(entry.rank:match("%d+"))
        if first < job.rank and idset.has(execution.properties[job.label], first) then
            local gpus = {}
            for _, id in ipairs(idset.parse(entry.children.gpu or "")) do
                gpus[#gpus + 1] = class.gpu_by_id[id]
            end
            if import("view").stranded(class, idset.parse(entry.children.core or ""), gpus) then
                return true
            end
        end
    end
end

return function(job, view, gpu)
    if import("request").exclusive or import("settings").policy() == "none" then
        return
    elseif not is_told_by_earlier_node(job, view.class) then
        import("trouble").say(
            ("this job is not aligned: none of its cores is beside GPU %d (%s); see flux topo why %s")
            :format(view.gpu_ids[gpu][1], gpu.name, shell.getenv("FLUX_JOB_ID")))
    end
end
